/* Whether the host has room for the children of a fork, before any of them is made. */
#pragma once

#include "daemon/vm/vm.h"

/*
 * Fails with ENOMEM or ENOSPC if `count` children of an acquired VM could not even start. They grow
 * as they write, and nothing here foresees that.
 */
int capacity_check(struct vm *parent, size_t count, enum ram_mode mode, struct error *err);

/* Fails with ENOSPC if a hibernated VM would find no room to write its RAM once it ran. */
int capacity_check_wake(struct vm *vm, struct error *err);
