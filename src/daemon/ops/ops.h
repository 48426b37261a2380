/*
 * The operations that clients and watchers ask for, beyond those of lifecycle.h and hibernate.h.
 * The caller has begun an operation (host/operation.h), and has acquired any VM that it passes.
 *
 * In every struct of options, a member that is zero or NULL asks for the default. `settings` is as
 * host/spec_edit.h describes it, and `key` becomes that of whatever is made.
 */
#pragma once

#include "base/peer.h"
#include "daemon/host/phases.h"
#include "daemon/vm/agent_client.h"

/* The files that a new VM takes from the host, as the parameters of vm.run give them. */
struct run_files {
	const struct peer *peer; /* Whose rights open them. */
	const char *rootfs, *kernel, *initrd;
	uint64_t disk_size;
	json_t *disks, *volumes, *copies;
};

struct run_options {
	const char *name, *key;
	const char *from; /* A snapshot to restore, instead of booting. */
	json_t *settings;
	struct run_files files;
	struct member member;
	enum ram_mode ram;
	bool auto_remove, require_reflink;
	struct exec_options main_command;
};

/*
 * Makes a VM, and returns it acquired, or NULL. Sets *stream to the main command's, unless that is
 * detached. On ENOEXEC, sets *exit_status.
 */
struct vm *op_run(const struct run_options *options, int *stream, int *exit_status,
		  struct error *err);

/* Boots a VM that has ended. On ENOEXEC, sets *exit_status unless that is NULL. */
int op_boot(struct vm *vm, int *exit_status, struct error *err);

/* Asks the guest to shut down, allows its processes `grace_ms`, and then switches it off. */
int op_stop(struct vm *vm, uint64_t grace_ms, struct error *err);

struct fork_options {
	const char *name; /* Of the child, or the new stack. With a `count`, a number is added. */
	size_t count;
	const char *key;
	size_t key_limit; /* Fails with EUSERS if more VMs than this would have the key. */
	json_t *settings;
	enum ram_mode ram;
	bool paused, require_reflink;
	bool keeps_parent; /* Leaves the parent acquired until the children are ready. */
};

struct fork_result {
	json_t *children; /* The caller's array, to which their ids are added. */
	enum ram_mode ram, parent_ram;
	struct phases phases;
};

/* Releases the parent, *acquired, once it has been captured. */
int op_fork(struct vm **acquired, const struct fork_options *options, struct fork_result *result,
	    struct error *err);

/* Forks every member of a stack at one instant. It acquires them itself. */
int op_fork_stack(const char *stack, const struct fork_options *options, struct fork_result *result,
		  struct error *err);

struct snapshot_options {
	const char *name, *key;
	bool require_reflink;
	const char *path; /* Of an export, which is opened with the rights of `peer`. */
	const struct peer *peer;
};

/* Releases *acquired once it has been captured. */
int op_snapshot(struct vm **acquired, const struct snapshot_options *options, struct phases *phases,
		struct error *err);
int op_rollback(struct vm *vm, const struct snapshot_options *options, struct error *err);

/* A snapshot as one file, with flat RAM. The first sets *size to that of the file. */
int op_export(const struct snapshot_options *options, uint64_t *size, struct error *err);
int op_import(const struct snapshot_options *options, struct error *err);

struct update_options {
	json_t *settings;
	enum ram_mode ram;
	bool require_reflink;
};

int op_update(struct vm *vm, const struct update_options *options, struct error *err);

/* The daemon's start and exit, which are no operations. VMs run on without a daemon. */

/* Finds the VMs in the store, and undoes what was left half done. */
int recover_store(struct error *err);

/* Stops all operations, and hibernates every live VM. On failure, operations go on again. */
int shutdown_hibernate_all(struct error *err);

/* Removes the socket, so that clients start the next daemon rather than wait for this one. */
void shutdown_retire_socket(void);

/* The caller has stopped all operations. */
_Noreturn void shutdown_exit(void);
