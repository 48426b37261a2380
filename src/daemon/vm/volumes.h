/*
 * A service's named volumes are on its VM's last disk. When the VM is removed that disk is kept, as
 * volumes/STACK/SERVICE, for the next VM of that service.
 */
#pragma once

#include "daemon/vm/vm.h"

/* For an acquired VM that is about to be removed. */
int volumes_keep(const struct vm *vm, struct error *err);

/*
 * Links the disk that was kept for the VM's service as `name` in `dir`, and returns whether there
 * is one. Once the VM is in the store, volumes_forget() makes the disk its alone.
 */
int volumes_lend(const struct vm *vm, int dir, const char *name, struct error *err);
void volumes_forget(const struct vm *vm);

bool volumes_are_kept(const struct store *store, const char *stack);
int volumes_remove(const struct store *store, const char *stack, struct error *err);

/* Appends each stack's name to `removed`. */
int volumes_remove_all(const struct store *store, json_t *removed, struct error *err);
