/*
 * A service's named volumes are on its VM's last disk. When the VM is removed that disk is kept, as
 * volumes/STACK/SERVICE, for the next VM of that service.
 */
#pragma once

#include "daemon/vm/vm.h"

/* Whether the VM has such a disk. */
bool volumes_are_named(const struct vm *vm);

/* Moves the disk, if the VM has one, out of its directory `dir`, which is about to be removed. */
int volumes_keep(const struct vm *vm, int dir, struct error *err);

/*
 * Links the disk that was kept for the VM's service as `name` in `dir`, and returns whether there
 * is one. Once the VM is in the store, volumes_forget() makes the disk its alone.
 */
int volumes_lend(const struct vm *vm, int dir, const char *name, struct error *err);
void volumes_forget(const struct vm *vm);

bool volumes_are_kept(const char *stack);
int volumes_remove(const char *stack, struct error *err);

/* Removes every kept disk, and appends each stack's name to `removed`. */
int volumes_remove_all(json_t *removed, struct error *err);
