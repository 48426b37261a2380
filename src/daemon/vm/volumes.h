/*
 * Named volumes. One that is a folder is always in volumes/. One that is a disk is in the directory
 * of the VM that has it, and is kept in volumes/ when that VM is removed.
 */
#pragma once

#include "daemon/host/folders.h"
#include "daemon/vm/vm.h"

/* The named lock under which a volume is made, given to a VM or removed. */
#define VOLUME_LOCK "volume %s"

/* Where an acquired VM's mounts are. `dir` is its directory. */
static inline struct site vm_site(const struct vm *vm, int dir)
{
	return (struct site){ vm->spec.mounts, vm->member.stack, dir, -1 };
}

/* The S_IFMT of what volumes/ has under that name, or 0. */
mode_t volume_type(const char *name);

/* A reference to the VM that has the volume as a disk, and in *disk which; or NULL. */
struct vm *volume_holder(const char *name, unsigned *disk);

/* Moves the VM's disks that are volumes out of its directory `dir`, which is about to be removed.
 */
int volumes_keep(const struct vm *vm, int dir, struct error *err);

/* Once a new VM is in the store, makes the disks that it linked from volumes/ its alone. */
void volumes_forget(const struct vm *vm);

/* Durably moves all that is in `pending` to volumes/, in place of any disk of the same name. */
int volumes_commit(int pending, struct error *err);

/* As docs/socket.yaml has them: those of `stack`, or for NULL all. Returns NULL on failure. */
json_t *volumes_describe(const char *stack, struct error *err);

bool volumes_exist(const char *stack);

/* Fails with EBUSY if a VM has it. */
int volume_remove(const char *stack, const char *key, struct error *err);

/* Removes those that no VM has, of `stack` or for NULL of all. Adds each to `removed`. */
int volumes_prune(const char *stack, json_t *removed, struct error *err);
