/* The filters of `vmctl ps`, by Docker's rules. */
#pragma once

#include <jansson.h>

#include "options.h"

/* Returns 0 or FAILED. */
int filters_check(const struct list *filters);
/* Whether the filters choose states themselves, and so imply --all. */
bool filters_choose_state(const struct list *filters);
/*
 * A VM passes if it has every label, and for each other key matches one of the values. `vms` is
 * all of them, among which a parent is looked up by name.
 */
bool filters_match(const struct list *filters, const json_t *vm, const json_t *vms);
