/* The options that logs and compose logs share. */
#pragma once

#include <jansson.h>

#include "options.h"

extern const struct option log_options[];

/* What they come to, as parameters of vm.logs; or NULL, reported. */
json_t *log_params(void);
