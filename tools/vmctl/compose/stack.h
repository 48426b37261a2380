/* The VMs of a project, as the daemon has them. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* What a VM was made from, and the services that it depends on, with commas between. */
#define LABEL_HASH "vmfork.compose.hash"
#define LABEL_DEPENDS_ON "vmfork.compose.depends_on"

/*
 * An object with the VM of each service in `names`, or of every one if that is empty or NULL.
 * Returns NULL once a failure is reported.
 */
json_t *stack_vms(const char *stack, char **names);

/*
 * Stops each of `vms` before those that it depends on. `timeout_ms` is NULL for each one's own.
 * Returns 0 or FAILED.
 */
int stack_stop(json_t *vms, const uint64_t *timeout_ms, bool remove);

/* Prints their logs, each line after its service's name. A caught signal makes it return 1. */
int stack_print_logs(json_t *vms, bool follow);
