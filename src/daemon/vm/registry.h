/* The daemon's VMs: finding them, and acquiring one so that no other operation changes it. */
#pragma once

#include "daemon/vm/vm.h"

/* Registers a VM from vm_new(), and acquires it. Fails with EEXIST if its name is taken. */
int registry_add(struct vm *vm, struct error *err);

/* Frees an acquired VM's name and network, and makes it VM_REMOVED. References stay valid. */
void registry_remove(struct vm *vm);

struct renaming {
	struct vm *vm;
	const char *name;
};

/* Renames acquired VMs all at once, or none if a name is taken. The caller records that. */
int registry_rename(const struct renaming *list, size_t count, struct error *err);
void registry_set_stack(struct vm *vm, const char *stack);

/* By exact name, else by id, else by a unique prefix of an id. Returns a reference, or NULL. */
struct vm *registry_find(const char *text, struct error *err);

/* References to VMs, oldest first. */
struct vm_list {
	size_t count;
	struct vm **vms;
};

void vm_list_free(struct vm_list *list);
#define auto_vm_list __attribute__((cleanup(vm_list_free)))

/* Each of these includes the VMs that are still being made. A NULL key selects none. */
struct vm_list registry_all(void);
struct vm_list registry_with_key(const char *key);
struct vm_list registry_in_stack(const char *stack);

/* The descriptions of the last few VMs that were removed as they ended, for a late vm.wait. */
void registry_remember(json_t *description);
json_t *registry_recall(const char *id);

/*
 * Acquires the VM for the current operation, and returns a new reference. Waits for an operation
 * that has the VM, after cancelling it if `cancel_reason` is not NULL. Returns NULL if the VM has
 * been removed, or the current operation is cancelled.
 */
struct vm *vm_acquire(struct vm *vm, const char *cancel_reason, struct error *err);

/*
 * Releases the VM and drops the reference. A VM that is still in a passing state falls back to its
 * last steady one, or is removed if it has had none.
 */
void vm_release(struct vm **pointer);
#define auto_acquired __attribute__((cleanup(vm_release)))
