/* Runs a VM's health check in its guest, for as long as its current VMM lives. */
#pragma once

#include "daemon/vm/vm.h"

void health_watch(struct vm *vm);

/* A copy of its health, and the way to replace that. */
struct health health_get(const struct vm *vm);
void health_set(struct vm *vm, const struct health *health);

/* Returns once it is healthy, or at once if it has no check. Gives up if `client` hangs up. */
int health_await(struct vm *vm, int client, struct error *err);
