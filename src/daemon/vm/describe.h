/* A VM as clients see it: the schema VM of docs/socket.yaml. */
#pragma once

#include "daemon/vm/vm.h"

json_t *vm_describe(struct vm *vm);
