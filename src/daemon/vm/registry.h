/* The daemon's VMs: their names, references to them, and who may change one. */
#pragma once

#include "daemon/vm/vm.h"

/* Each of these returns a reference, or NULL. */

/* Reserves an id and `name`, which may be NULL, for a VM that is acquired but not yet listed. */
struct vm *registry_reserve(struct daemon *daemon, const char *name, struct error *err);

/* By exact name, else by id, else by a unique prefix of an id. */
struct vm *registry_find(struct daemon *daemon, const char *text, struct error *err);

struct vm *vm_ref(struct vm *vm);
void vm_unref(struct vm **pointer);
#define auto_vm __attribute__((cleanup(vm_unref)))

/* Takes over a VM that was read from the store. */
void registry_adopt(struct daemon *daemon, struct vm *vm);

/* Lists VMs, all at once. */
void registry_list(struct vm *const *vms, size_t count);

/* Frees the VM's name and its network. It lasts until its last reference goes. */
void registry_remove(struct vm *vm);

/* The descriptions of the listed VMs: those made with `key` if it is not NULL, or else all. */
json_t *registry_describe(struct daemon *daemon, const char *key);
size_t registry_count(struct daemon *daemon, const char *key);

struct claim {
	struct daemon *daemon;
	const char *key; /* The caller's, or NULL for no claim. */
};

/* Waits until nobody else is making anything with `key`. */
struct claim registry_claim(struct daemon *daemon, const char *key);
void claim_release(struct claim *claim);
#define auto_claim __attribute__((cleanup(claim_release), unused))

/* Waits until nobody else is changing the VM. Fails if it has been removed by then. */
int vm_acquire(struct vm *vm, struct error *err);

/* The same, if nobody is. */
bool vm_try_acquire(struct vm *vm);

/* Releases the VM and drops the reference. One that was never listed is forgotten. */
void vm_release(struct vm **pointer);
#define auto_acquired __attribute__((cleanup(vm_release)))

/* Keeps execs waiting for an acquired VM, at the longest until it is released. */
void vm_set_starting(struct vm *vm, bool starting);

/* After that, waits for those that were under way. */
void vm_await_visitors(struct vm *vm);
