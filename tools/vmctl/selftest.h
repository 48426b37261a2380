/* vmctl doctor --selftest: boots, forks, hibernates and verifies a small guest. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <vmfork.h>

/* Appends a check for each step to `checks`, up to the first that fails. Returns whether none did.
 */
bool selftest_run(struct vmfork_store *store, json_t *checks);
