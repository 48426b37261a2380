/*
 * libvmfork: run, fork and snapshot VMs through the daemon of a store.
 *
 * Errors. A function that can fail returns a negative errno, leaves its other outputs alone and,
 * unless `error` is NULL, stores there an error for the caller to free. socket.yaml lists the
 * errno of each of the daemon's errors. The library adds ECONNREFUSED (no daemon), ECONNRESET (the
 * other end went away; a call may or may not have taken effect) and EPROTO (it talked nonsense).
 *
 * Options. Set `size` to the structure's size and zero whatever is not used: zero is the default,
 * and NULL is all the defaults. A field or flag that this version does not know is ENOTSUP.
 * Lists of strings end with NULL. Text must be UTF-8. Nothing that is passed in is kept.
 *
 * Handles. A store, its requests and its events belong to one thread at a time, as does each other
 * handle. Destructors accept NULL, and are all that a child of fork(2) may call on inherited
 * handles.
 *
 * The library starts no thread, handles no signal, raises no SIGPIPE and prints nothing. Its
 * descriptors are close-on-exec.
 */
#ifndef VMFORK_H
#define VMFORK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct vmfork_error;
struct vmfork_events;
struct vmfork_file;
struct vmfork_request;
struct vmfork_result;
struct vmfork_store;
struct vmfork_stream;

/* The library's version, such as "0.1.0". */
const char *vmfork_version(void);

/* Errors */

/*
 * A sentence for the user. It may quote a guest, so escape it before it reaches a terminal. These
 * accept the NULL that is stored when there was no memory for the error itself.
 */
const char *vmfork_error_message(const struct vmfork_error *error);
/* As a shell would exit: 127 for a command that was not found, 126 if it cannot run, else 125. */
int vmfork_error_exit_status(const struct vmfork_error *error);
void vmfork_error_free(struct vmfork_error *error);

/* Stores */

/* A call that finds no daemon starts one, rather than fail with ECONNREFUSED. */
#define VMFORK_OPEN_START_DAEMON (1U << 0)
/*
 * The daemon cancels and undoes a run, a fork, a snapshot or a stack's fork if the caller gives the
 * call up before it commits: by cancelling it, timing out, closing the store or dying. Without
 * this, and with a daemon older than 0.4.0, such a call runs to its end.
 */
#define VMFORK_OPEN_CANCEL_ON_HANGUP (1U << 1)

struct vmfork_open_options {
	uint32_t size;
	uint32_t flags;
	/* Default: $VMFORK_STORE, else /var/lib/vmfork for root, else $XDG_DATA_HOME/vmfork. */
	const char *dir;
	/* How long a call may take before it fails with ETIMEDOUT. Default: for ever. */
	uint64_t timeout_ms;
};

/* Does not connect: a call does, when it must, so a store outlives restarts of its daemon. */
int vmfork_open(const struct vmfork_open_options *options, struct vmfork_store **store,
		struct vmfork_error **error);
/* Requests in flight end with ECANCELED, and must still be freed. Results and streams live on. */
void vmfork_close(struct vmfork_store *store);

/* Absolute paths, valid until the store is closed. */
const char *vmfork_store_dir(const struct vmfork_store *store);
const char *vmfork_store_socket(const struct vmfork_store *store);

struct vmfork_store_options {
	uint32_t size;
	uint32_t flags;
	uint64_t capacity; /* In bytes. It is needed unless the image exists. */
};

/*
 * Mounts a sparse XFS image, DIR.img, on the empty `dir`, so that a store there has reflinks. It
 * needs root, and runs mkfs.xfs. The result has "store", "image", "size" and "created".
 */
int vmfork_store_create(const char *dir, const struct vmfork_store_options *options,
			struct vmfork_result **result, struct vmfork_error **error);

/* Results. A call's `result` may be NULL. Strings are valid until the result is freed. */

/* The whole result: a JSON object, on one line. */
const char *vmfork_result_json(const struct vmfork_result *result);
/* A field that is a string, such as "id"; or NULL. */
const char *vmfork_result_string(const struct vmfork_result *result, const char *field);
/* A field that is an integer, or a boolean as 0 or 1. Returns -ENOENT if it is not, or is null. */
int vmfork_result_number(const struct vmfork_result *result, const char *field, int64_t *value);
/* An item of a field that is an array of strings, such as "children"; NULL past its end. */
const char *vmfork_result_item(const struct vmfork_result *result, const char *field, size_t index);
/* How many items a field that is an array has; else 0. */
size_t vmfork_result_count(const struct vmfork_result *result, const char *field);
/*
 * An item of a field that is an array of objects, such as "vms" or "ports", as a result of its own
 * to free. A field that is an object, such as "labels", is its own item 0. Else -ENOENT.
 */
int vmfork_result_object(const struct vmfork_result *result, const char *field, size_t index,
			 struct vmfork_result **item, struct vmfork_error **error);
/* A sentence to show to the user; NULL past the last. */
const char *vmfork_result_warning(const struct vmfork_result *result, size_t index);
/* Hands over the descriptor that came with the result, or returns -EBADF. */
int vmfork_result_take_fd(struct vmfork_result *result);
void vmfork_result_free(struct vmfork_result *result);

/* Any method of socket.yaml. `params` is a JSON object, or NULL. */

int vmfork_call(struct vmfork_store *store, const char *method, const char *params,
		struct vmfork_result **result, struct vmfork_error **error);

struct vmfork_request_options {
	uint32_t size;
	uint32_t flags;
	uint64_t timeout_ms; /* Default: the store's. */
};

/* Begins a call. Requests overlap freely. This blocks only if it has to start the daemon. */
int vmfork_request_start(struct vmfork_store *store, const char *method, const char *params,
			 const struct vmfork_request_options *options,
			 struct vmfork_request **request, struct vmfork_error **error);
bool vmfork_request_done(const struct vmfork_request *request);
/* Gives the outcome, once, after blocking if the request is not done. */
int vmfork_request_wait(struct vmfork_request *request, struct vmfork_result **result,
			struct vmfork_error **error);
/*
 * Ends a request that is in flight, with ECANCELED. The daemon gives up a wait, a pull, an import
 * or an export, and what VMFORK_OPEN_CANCEL_ON_HANGUP names. It completes any other change, which
 * the same `idempotency_key` then finds.
 */
void vmfork_request_cancel(struct vmfork_request *request);
/* Cancels it first. */
void vmfork_request_free(struct vmfork_request *request);

/*
 * For event loops: call vmfork_step() when vmfork_fd() is readable (level-triggered) and at
 * vmfork_deadline(), then see which requests are done, and read any events. Blocking calls take
 * steps too.
 */
#define VMFORK_NO_DEADLINE UINT64_MAX

/* The same descriptor for the life of the store. */
int vmfork_fd(const struct vmfork_store *store);
/* In nanoseconds of CLOCK_MONOTONIC. */
uint64_t vmfork_deadline(const struct vmfork_store *store);
/* Never blocks. A request that fails is done; that is no failure of the step. */
int vmfork_step(struct vmfork_store *store, struct vmfork_error **error);

/*
 * Events: each VM's creation, changes of state and health, snapshots and removal, in order. A
 * subscription goes on by itself after the daemon restarts, but never starts one.
 */

struct vmfork_events_options {
	uint32_t size;
	uint32_t flags;
	/* The "cursor" of the last event that was seen, or 1 for all that are kept. Default: now.
	 */
	uint64_t cursor;
};

/* Without a cursor this blocks, to ask the daemon for one. */
int vmfork_events_open(struct vmfork_store *store, const struct vmfork_events_options *options,
		       struct vmfork_events **events, struct vmfork_error **error);
/*
 * Never blocks. Returns 1 and an event to free, or 0. Call it after each step, until it returns 0.
 * An event has a "type", the id of its "vm", and the rest of socket.yaml's Event.
 */
int vmfork_events_next(struct vmfork_events *events, struct vmfork_result **event,
		       struct vmfork_error **error);
/* Blocks until there is one. */
int vmfork_events_wait(struct vmfork_events *events, struct vmfork_result **event,
		       struct vmfork_error **error);
void vmfork_events_close(struct vmfork_events *events);

/* VMs. These block. `vm` is a name, an id or a unique prefix of one. */

/*
 * A copy of a VM inherits what its options do not set. So `allow` and `ports` are NULL to inherit
 * and an empty list for none, and this is the `idle_timeout_ms` that turns hibernation off.
 */
#define VMFORK_NEVER UINT64_MAX
/* As `cpu_quota`, `host_memory`, `io_bps` or `io_iops`, this undoes a limit that was set. */
#define VMFORK_DEFAULT_LIMIT UINT64_MAX

#define VMFORK_RUN_ATTACH (1U << 0) /* The result's descriptor is the command's stream. */
#define VMFORK_RUN_STDIN (1U << 1)
#define VMFORK_RUN_TTY (1U << 2)
#define VMFORK_RUN_AUTO_REMOVE (1U << 3)
#define VMFORK_RUN_NO_AGENT (1U << 4)
#define VMFORK_RUN_REQUIRE_REFLINK (1U << 5)
#define VMFORK_RUN_DENY_FORK (1U << 6) /* Whatever `allow_fork` and the snapshot say. */
#define VMFORK_RUN_NO_HEALTH_CHECK (1U << 7)
#define VMFORK_RUN_INSECURE (1U << 8) /* The registry needs no valid certificate. */
/*
 * The VM is removed when the store is closed, the caller dies or the daemon exits. The call first
 * blocks for one round trip, even in the form that otherwise does not.
 */
#define VMFORK_RUN_OWNED (1U << 9)
#define VMFORK_RUN_PUBLISH_ALL (1U << 10) /* The ports that the image exposes. */
#define VMFORK_RUN_READ_ONLY (1U << 11)

struct vmfork_run_options {
	uint32_t size;
	uint32_t flags;
	const char *name;
	const char *rootfs; /* This and the other paths on the host may be relative. */
	const char *from;
	const char *kernel;
	const char *initrd;
	const char *append;
	const char *init;
	const char *ram;
	const char *const *labels; /* "KEY=VALUE" or "KEY" */
	const char *const *command;
	const char *const *env; /* "KEY=VALUE" */
	const char *workdir;
	const char *user;
	const char *idempotency_key;
	uint64_t memory;
	uint64_t disk_size;
	uint32_t cpus;
	uint16_t rows;
	uint16_t cols;
	uint64_t allow_fork;	  /* How many VMs the guest and its descendants may make. */
	const char *network;	  /* "nat", "restricted" or "none" */
	const char *const *allow; /* "CIDR[:PORT[/udp]]" */
	const char *const *ports; /* "[IP:]HOST:GUEST[/udp]" */
	uint64_t idle_timeout_ms;

	/* What is left unset comes from the image's configuration. */
	const char *image;
	const char *pull;	       /* "missing", "always" or "never" */
	const char *const *entrypoint; /* An empty list for none. */
	const char *const *copies;     /* "HOST:/GUEST" */
	const char *const *disks;      /* "FILE[:ro]" */
	const char *restart;	       /* "no", "always" or "on-failure[:COUNT]" */
	const char *stop_signal;
	uint64_t stop_timeout_ms;
	const char *const *health_command;
	uint64_t health_interval_ms;
	uint64_t health_timeout_ms;
	uint64_t health_start_period_ms;
	uint64_t health_start_interval_ms;
	uint64_t health_retries;

	/* Limits on its use of the host. */
	uint64_t cpu_quota; /* Microseconds in each 100 ms. */
	uint64_t host_memory;
	uint64_t io_bps;
	uint64_t io_iops;

	const char *cpu_model; /* "host", "x86-64-v2" or "x86-64-v3" */

	const char *const *volumes; /* "[HOST|NAME:]/GUEST[:OPTION,...]", as for `vmctl run -v` */
	const char *const *tmpfs;   /* "/GUEST[:OPTION,...]" */
	const char *hostname;
	const char *const *extra_hosts; /* "NAME=ADDRESS" or "NAME:ADDRESS" */
	const char *const *dns;
	const char *const *dns_search;
	const char *const *sysctls; /* "KEY=VALUE" */
	const char *const *ulimits; /* "NAME=SOFT[:HARD]" */
};

/* The result is the VM, with its "id". */
int vmfork_run(struct vmfork_store *store, const struct vmfork_run_options *options,
	       struct vmfork_result **result, struct vmfork_error **error);

#define VMFORK_FORK_PAUSED (1U << 0)
#define VMFORK_FORK_REQUIRE_REFLINK (1U << 1)
#define VMFORK_FORK_OWNED (1U << 2)	    /* As VMFORK_RUN_OWNED. */
#define VMFORK_FORK_SHARE_VOLUMES (1U << 3) /* Children write the host's folders, not copies. */

struct vmfork_fork_options {
	uint32_t size;
	uint32_t flags;
	const char *name;
	const char *ram;
	const char *idempotency_key;
	uint64_t count;		  /* Children named NAME-1, NAME-2, ... Default: one, named NAME. */
	const char *network;	  /* "nat", "restricted" or "none" */
	const char *const *allow; /* "CIDR[:PORT[/udp]]" */
	const char *const *ports; /* "[IP:]HOST:GUEST[/udp]" */
	uint64_t idle_timeout_ms;
	uint64_t cpu_quota;
	uint64_t host_memory;
	uint64_t io_bps;
	uint64_t io_iops;
};

/* The result has the ids of the "children". */
int vmfork_fork(struct vmfork_store *store, const char *vm,
		const struct vmfork_fork_options *options, struct vmfork_result **result,
		struct vmfork_error **error);

/*
 * Makes ready for the next `count` clones of the snapshot or the VM `source`, in place of any
 * earlier count. 0 lets them go. The result has the number that is "ready".
 */
int vmfork_prewarm(struct vmfork_store *store, const char *source, uint64_t count,
		   struct vmfork_result **result, struct vmfork_error **error);

#define VMFORK_LIST_ALL (1U << 0) /* Those that have stopped too. */

struct vmfork_list_options {
	uint32_t size;
	uint32_t flags;
};

/* The result has the "vms", for vmfork_result_object(). */
int vmfork_list(struct vmfork_store *store, const struct vmfork_list_options *options,
		struct vmfork_result **result, struct vmfork_error **error);

int vmfork_pause(struct vmfork_store *store, const char *vm, struct vmfork_result **result,
		 struct vmfork_error **error);
int vmfork_resume(struct vmfork_store *store, const char *vm, struct vmfork_result **result,
		  struct vmfork_error **error);
int vmfork_hibernate(struct vmfork_store *store, const char *vm, struct vmfork_result **result,
		     struct vmfork_error **error);
int vmfork_wake(struct vmfork_store *store, const char *vm, struct vmfork_result **result,
		struct vmfork_error **error);

#define VMFORK_UPDATE_REQUIRE_REFLINK (1U << 0)

struct vmfork_update_options {
	uint32_t size;
	uint32_t flags;
	const char *ram;
	const char *network;	  /* "nat", "restricted" or "none" */
	const char *const *allow; /* "CIDR[:PORT[/udp]]" */
	uint64_t idle_timeout_ms;
	uint64_t cpu_quota;
	uint64_t host_memory;
	uint64_t io_bps;
	uint64_t io_iops;
};

/* What is not set stays as it is. */
int vmfork_update(struct vmfork_store *store, const char *vm,
		  const struct vmfork_update_options *options, struct vmfork_result **result,
		  struct vmfork_error **error);

#define VMFORK_SNAPSHOT_REQUIRE_REFLINK (1U << 0)

struct vmfork_snapshot_options {
	uint32_t size;
	uint32_t flags;
	const char *idempotency_key;
};

int vmfork_snapshot(struct vmfork_store *store, const char *vm, const char *name,
		    const struct vmfork_snapshot_options *options, struct vmfork_result **result,
		    struct vmfork_error **error);

#define VMFORK_REMOVE_FORCE (1U << 0) /* Even if it has not stopped. */

struct vmfork_remove_options {
	uint32_t size;
	uint32_t flags;
};

int vmfork_remove(struct vmfork_store *store, const char *vm,
		  const struct vmfork_remove_options *options, struct vmfork_result **result,
		  struct vmfork_error **error);

#define VMFORK_EXEC_DETACH (1U << 0)
#define VMFORK_EXEC_STDIN (1U << 1)
#define VMFORK_EXEC_TTY (1U << 2)

struct vmfork_exec_options {
	uint32_t size;
	uint32_t flags;
	const char *const *env; /* "KEY=VALUE" */
	const char *workdir;
	const char *user;
	uint64_t timeout_ms; /* After which the command is killed. */
	uint32_t rows;
	uint32_t cols;
	const char *session; /* A name, under which it outlives its stream and survives forks. */
};

/* Returns once the command has started. Unless detached, the result's descriptor is its stream. */
int vmfork_exec(struct vmfork_store *store, const char *vm, const char *const *command,
		const struct vmfork_exec_options *options, struct vmfork_result **result,
		struct vmfork_error **error);

/* What a command has done. The library allocates it, and a later version may add fields. */
struct vmfork_output {
	int exit_status; /* Its own, or 128 + its signal. */
	bool timed_out;
	bool truncated; /* A stream had over VMFORK_OUTPUT_LIMIT bytes, and the rest was dropped. */
	char *out, *err; /* Each has a NUL after its bytes. */
	size_t out_size, err_size;
};

#define VMFORK_OUTPUT_LIMIT (64U << 20)

/*
 * Runs a command to its end, with `input_size` bytes of input. A command that fails is no failure
 * of the call. A guest that outstays the options' `timeout_ms` by 10 seconds is ETIMEDOUT.
 */
int vmfork_exec_wait(struct vmfork_store *store, const char *vm, const char *const *command,
		     const struct vmfork_exec_options *options, const void *input,
		     size_t input_size, struct vmfork_output **output, struct vmfork_error **error);
void vmfork_output_free(struct vmfork_output *output);

/* The forms of those calls that do not block: each gives a request, as vmfork_request_start(). */
int vmfork_begin_run(struct vmfork_store *store, const struct vmfork_run_options *options,
		     struct vmfork_request **request, struct vmfork_error **error);
int vmfork_begin_fork(struct vmfork_store *store, const char *vm,
		      const struct vmfork_fork_options *options, struct vmfork_request **request,
		      struct vmfork_error **error);
int vmfork_begin_snapshot(struct vmfork_store *store, const char *vm, const char *name,
			  const struct vmfork_snapshot_options *options,
			  struct vmfork_request **request, struct vmfork_error **error);
int vmfork_begin_remove(struct vmfork_store *store, const char *vm,
			const struct vmfork_remove_options *options,
			struct vmfork_request **request, struct vmfork_error **error);
int vmfork_begin_exec(struct vmfork_store *store, const char *vm, const char *const *command,
		      const struct vmfork_exec_options *options, struct vmfork_request **request,
		      struct vmfork_error **error);
/* A method that takes only a VM, such as "vm.pause" or "vm.wait". */
int vmfork_begin(struct vmfork_store *store, const char *method, const char *vm,
		 struct vmfork_request **request, struct vmfork_error **error);

struct vmfork_attach_options {
	uint32_t size;
	uint32_t flags;
	uint32_t rows; /* For a session that has a terminal. Default: as it is. */
	uint32_t cols;
};

/* Takes over a session. The result's descriptor is its stream, starting with what it has kept. */
int vmfork_attach(struct vmfork_store *store, const char *vm, const char *session,
		  const struct vmfork_attach_options *options, struct vmfork_result **result,
		  struct vmfork_error **error);

struct vmfork_copy_options {
	uint32_t size;
	uint32_t flags;
	uint64_t stall_ms; /* How long the guest may hold the transfer up. Default: 5 minutes. */
	/*
	 * Holds the transfer's socket while there is one, and -1 afterwards. To interrupt the copy,
	 * a signal handler of the copying thread may call shutdown(*socket, SHUT_RDWR).
	 */
	volatile int *socket;
	const char *user; /* Who is to own what is copied in: "USER[:GROUP]". Default: root. */
};

/*
 * Copy a file or a tree, as `vmctl cp` does. The store's timeout covers reaching the guest, and not
 * the transfer. A copy that is interrupted fails with ECONNRESET, and the receiving side removes
 * the files and directories that the copy created. Files that it replaced stay replaced.
 */
int vmfork_copy_in(struct vmfork_store *store, const char *vm, const char *host_path,
		   const char *guest_path, const struct vmfork_copy_options *options,
		   struct vmfork_error **error);
int vmfork_copy_out(struct vmfork_store *store, const char *vm, const char *guest_path,
		    const char *host_path, const struct vmfork_copy_options *options,
		    struct vmfork_error **error);

/* One file of a guest, with no file on the host. These block, and a failure is final. */

/* Makes missing directories. What is there, a link included, is replaced at the commit. */
#define VMFORK_FILE_WRITE (1U << 0)

struct vmfork_file_options {
	uint32_t size;
	uint32_t flags;
	uint64_t stall_ms; /* As for a copy. */
	uint64_t mode;	   /* Of a file that is written. Default: 0644. */
	const char *user;  /* Who is to own it: "USER[:GROUP]". Default: root. */
};

/* To read, it follows links, and a directory is EISDIR. The file outlives the store. */
int vmfork_file_open(struct vmfork_store *store, const char *vm, const char *path,
		     const struct vmfork_file_options *options, struct vmfork_file **file,
		     struct vmfork_error **error);
/* The next piece, valid until the next read. Its size is 0 at the end. */
int vmfork_file_read(struct vmfork_file *file, const void **data, size_t *size,
		     struct vmfork_error **error);
int vmfork_file_write(struct vmfork_file *file, const void *data, size_t size,
		      struct vmfork_error **error);
/* Puts what was written in place. Without this, the guest keeps what it had. */
int vmfork_file_commit(struct vmfork_file *file, struct vmfork_error **error);
void vmfork_file_close(struct vmfork_file *file);

/*
 * A command's streams. Nothing here blocks: call vmfork_stream_read() until it returns
 * VMFORK_STREAM_AGAIN, then poll vmfork_stream_fd() for vmfork_stream_events(), level-triggered.
 * A stream leads straight to the guest, so it outlives the daemon.
 */

/* Takes `fd`, from vmfork_result_take_fd(), even if it fails. */
int vmfork_stream_open(int fd, struct vmfork_stream **stream, struct vmfork_error **error);
/* Kills a command that has not ended, unless it is a session or the VM's main command. */
void vmfork_stream_close(struct vmfork_stream *stream);

int vmfork_stream_fd(const struct vmfork_stream *stream);
/* POLLIN, with POLLOUT while something waits to be sent. */
int vmfork_stream_events(const struct vmfork_stream *stream);

#define VMFORK_STREAM_AGAIN 0
#define VMFORK_STREAM_STDOUT 1
#define VMFORK_STREAM_STDERR 2
#define VMFORK_STREAM_EXIT 3
#define VMFORK_STREAM_DETACHED 4 /* Only after vmfork_stream_detach(). */

/*
 * Sends what waits, and returns one of the above. With STDOUT and STDERR it sets *data and *size,
 * which are valid until the next read. EXIT and DETACHED come after all the output; they and
 * failures are final. A session that another client has taken over fails with ECANCELED.
 */
int vmfork_stream_read(struct vmfork_stream *stream, const void **data, size_t *size,
		       struct vmfork_error **error);
/* Sends what waits, for a caller that is not ready for more output. */
void vmfork_stream_flush(struct vmfork_stream *stream);

/* How much input a write would take now. Reading makes room, as the command consumes its input. */
size_t vmfork_stream_room(const struct vmfork_stream *stream);
/* Returns how much it took. Input that the command is no longer there to read is dropped. */
size_t vmfork_stream_write(struct vmfork_stream *stream, const void *data, size_t size);
void vmfork_stream_end_input(struct vmfork_stream *stream);

/* These fail with ENOBUFS once hundreds are waiting for a guest that does not read. */
int vmfork_stream_signal(struct vmfork_stream *stream, int signal_number,
			 struct vmfork_error **error);
int vmfork_stream_resize(struct vmfork_stream *stream, uint16_t rows, uint16_t cols,
			 struct vmfork_error **error);
/* Asks a session for VMFORK_STREAM_DETACHED once it has read all its input and waits for more. */
int vmfork_stream_detach(struct vmfork_stream *stream, struct vmfork_error **error);

/* The command's own status or 128 + its signal; -EBUSY before VMFORK_STREAM_EXIT. */
int vmfork_stream_exit_status(const struct vmfork_stream *stream);
bool vmfork_stream_timed_out(const struct vmfork_stream *stream);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
