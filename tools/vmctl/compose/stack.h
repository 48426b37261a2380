/* The VMs of a project, as the daemon has them. */
#pragma once

#include "project.h"

/* What a VM was made from; SERVICE:CONDITION for each of its dependencies, with commas between; and
 * the stack that `up` first made, which a fork inherits. */
#define LABEL_HASH "vmfork.compose.hash"
#define LABEL_DEPENDS_ON "vmfork.compose.depends_on"
#define LABEL_ORIGIN "vmfork.compose.origin"

/* The service's name, with #N for all but the first replica. Allocated. */
char *stack_key(const char *service, json_int_t replica);

/* clang-format off */
#define INDEX_OPTION(index) { "index", 0, "N", "Which replica (1)", .count = &(index) }
/* clang-format on */

/* Made by `compose run`. Its key is its name. */
static inline bool vm_is_one_off(const json_t *vm)
{
	const json_t *replica = json_object_get(vm, "replica");
	return json_is_integer(replica) && json_integer_value(replica) == 0;
}

/*
 * An object with the VMs of the services `names`, each of which must have one; or of all, if that
 * is empty or NULL. Returns NULL once a failure is reported.
 */
json_t *stack_vms(const char *stack, char **names);
/* The same, after finding the project's name. */
json_t *stack_find(char **names);
/* One replica of a service, as a new reference; or NULL, reported. */
json_t *stack_find_one(char *service, uint64_t replica);
json_t *stack_select(json_t *vms, char **names, bool with_one_offs);

/* Adds the step that starts or resumes `vm`. */
void stack_add_start(json_t *jobs, const char *key, const json_t *vm);
/* Starts each of `vms` once those among them that it depends on are ready. Returns 0 or FAILED. */
int stack_start(json_t *vms);

/*
 * Stops each of `vms` before those that it depends on. `timeout_ms` is NULL for each one's own.
 * Returns 0 or FAILED.
 */
int stack_stop(json_t *vms, const uint64_t *timeout_ms, bool remove);

/* Prints their logs, each line after its service's name. `params` are vm.logs's. A caught signal
 * makes it return 1. */
int stack_print_logs(json_t *vms, json_t *params);
