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
#include "daemon/ops/launch.h"
#include "daemon/vm/images.h"
#include "image/skopeo.h"

/* The files that a new VM takes from the host, as the parameters of vm.run give them. */
struct run_files {
	const struct peer *peer; /* Whose rights open them. */
	const char *rootfs, *kernel, *initrd;
	uint64_t disk_size;
	json_t *disks, *mounts, *copies;
};

struct run_options {
	const char *name, *key;
	const char *owner;    /* The token of the connection that it is to go with. */
	const char *replaces; /* A VM whose place it takes: see replace.h. */
	const char *from;     /* A snapshot to restore, instead of booting. */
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
	struct run_files files; /* Only `mounts`, as in remount.h. */
	enum ram_mode ram;
	const char *owner;
	bool paused, require_reflink, shares_folders;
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

/*
 * Sets *vmm to a connection to a running guest that has the VM's files: its own, which is woken, or
 * for a VM that has ended a `scratch` one (scratch.h).
 */
int op_reach_files(struct vm *vm, struct launch *scratch, int *vmm, struct error *err);

/* These three acquire their VMs themselves. `other` is NULL for the changes since the fork. */
int op_diff(struct vm *vm, struct vm *other, json_t *changes, struct error *err);
int op_promote(struct vm *child, struct vm *old, char old_name[NAME_SIZE], struct error *err);
int op_promote_stack(const char *branch, const char *stack, char old_name[NAME_SIZE],
		     struct error *err);

/* These make an image with the name that `image` has, and set its id. */
int op_commit(struct vm *vm, struct image *image, struct error *err);
int op_import_image(const struct run_files *files, struct image *image, struct error *err);

/* Signals the main command. Without one that can take it, SIGKILL switches the VM off. */
int op_kill(struct vm *vm, int signal, struct error *err);

int op_rename(struct vm *vm, const char *name, struct error *err);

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

/* A snapshot in a registry. `skopeo` needs no scratch directory. Sizes are those of blobs. */
struct pushed {
	char digest[80];
	uint64_t size, new_size;
};

struct pulled {
	char name[NAME_SIZE]; /* The caller may choose it. */
	uint64_t new_size;
};

int op_push(const char *name, struct skopeo skopeo, struct pushed *pushed, struct error *err);

/* `policy` is "missing", "always" or "never". */
int op_pull(struct skopeo skopeo, const char *policy, struct pulled *pulled, struct error *err);

/* Removes the pulled snapshots that no VM was restored from, and adds their names to `names`. */
int op_prune_pulled(json_t *names, struct error *err);

struct update_options {
	json_t *settings;
	enum ram_mode ram;
	bool require_reflink;
};

int op_update(struct vm *vm, const struct update_options *options, struct error *err);

/* The daemon's start and exit, which are no operations. VMs run on without a daemon. */

/* Completes a promotion that was committed. */
int promotion_recover(struct error *err);

/* Finds the VMs in the store, and undoes what was left half done. */
int recover_store(struct error *err);

/* Stops all operations, and hibernates every live VM. On failure, operations go on again. */
int shutdown_hibernate_all(struct error *err);

/* Removes the socket, so that clients start the next daemon rather than wait for this one. */
void shutdown_retire_socket(void);

/* The caller has stopped all operations. */
_Noreturn void shutdown_exit(void);
