/*
 * What the host and the guest's agent say to each other over vsock. Agents live on inside
 * snapshots, so nothing here is ever renumbered or redefined; it is only added to.
 *
 * The host opens one connection to AGENT_PORT per request. Both sides send frames: a header, then
 * `size` bytes. Integers are little-endian. The host's first frame is the request, whose payload
 * is a list of NUL-terminated "key=value" fields. Keys may repeat, numbers are decimal, flags are
 * "1", unknown keys are ignored, and "version" is always present. The agent's first frame is
 * AGENT_OK or AGENT_ERROR; it answers a request that it does not know with AGENT_ERROR.
 */
#pragma once

#include <stdint.h>

#define AGENT_PROTOCOL_VERSION 1
#define AGENT_PORT 1024

/* The kernel runs the agent from here, in the initramfs. The root disk is /dev/vda, ext4. */
#define AGENT_PATH "/vmfork-agent"
/* Kernel modules in the initramfs, which the agent loads first, in sorted order. */
#define AGENT_MODULES_DIR "/vmfork-modules"

/* On a disk of named volumes, each is a directory in this one. */
#define AGENT_VOLUME_HOMES "/.volumes"

/*
 * The PATH of a command whose image and caller set none. The agent adds a directory of its own to
 * every PATH.
 */
#define AGENT_USUAL_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

/*
 * A command for AGENT_EXEC. Its argument is a TCP port on the guest's loopback. The command
 * connects its standard streams to that port, until the server closes the connection.
 */
#define AGENT_CONNECT_COMMAND "/run/vmfork/connect"

/*
 * Ports on the host (CID 2) that the VMM serves itself. These connections carry plain bytes, and
 * stay open in a clone.
 *
 * The agent connects to HOST_PORT_LOG once it listens on AGENT_PORT; the VMM holds the host's
 * connections back until then. What the agent writes there is appended to the VM's log.
 *
 * Before powering off because the main command ended, the agent writes the command's exit status,
 * as one byte, to HOST_PORT_EXIT_STATUS, and waits for the VMM to close that connection.
 */
#define HOST_PORT_LOG 1
#define HOST_PORT_EXIT_STATUS 2

struct agent_frame_header {
	uint32_t type;
	uint32_t size;
};

/* The whole message of an AGENT_ERROR, to a request that would start a process. */
#define AGENT_SHUTTING_DOWN "the guest is shutting down"

#define AGENT_MAX_REQUEST (2U << 20)
#define AGENT_MAX_PAYLOAD (64U << 10) /* The limit for every frame but a request. */

/* How much stdin the host may have sent beyond what the agent has acknowledged. */
#define AGENT_STDIN_WINDOW (256U << 10)

/* How much output a session keeps while it has no client. */
#define AGENT_SESSION_BACKLOG (1U << 20)

/* The most children that a guest may ask for at once. */
#define AGENT_MAX_FORK_COUNT 1024

enum agent_frame_type {
	/*
	 * The first request after a boot: mount the root disk and take an identity.
	 * Fields: those of AGENT_CLONED, with "booted_ns" (the wall clock as the guest began) for
	 * "time_ns"; the flags "new" (the disk has not booted before) and "keep_run" (/run is the
	 * disk's, not a tmpfs); "directory", which is made if it is missing; "sysctl"... (K=V);
	 * "host"... and "resolver"..., which are lines of /etc/hosts and /etc/resolv.conf; and
	 * "folder"... (INDEX:d|f:USER), each of which starts a client of wire/folder_protocol.h for
	 * a directory or a file, with USER as FOLDER_SELF.
	 */
	AGENT_BOOT = 1,

	/*
	 * The first request after a fork, restore or rollback. Every connection accepted before
	 * this one belongs to the original VM: the agent closes those connections and leaves their
	 * processes running. The agent replies after it has reseeded the kernel's RNG, set the
	 * clock and hostname, rewritten /run/vmfork/identity and run the fork hooks. If there are
	 * hooks, the agent first sends AGENT_RUNNING_HOOKS.
	 *
	 * Fields: "id", "hostname", "parent" (may be empty), "index", "time_ns" (the wall clock),
	 * "seed" (64 hex digits), "allow_fork" (0 or 1: whether the host will send
	 * AGENT_SERVE_FORKS; if the field is absent, the setting is unchanged), and the flag
	 * "asked" (a guest asked for this VM to be forked).
	 */
	AGENT_CLONED = 2,

	/*
	 * Runs a command. AGENT_OK means that execve() succeeded. Stream frames follow, the last
	 * being AGENT_EXIT. If the host closes the connection before AGENT_EXIT, the command and
	 * its descendants are killed, unless the command is the main command.
	 *
	 * Fields: "arg"..., "env"... (K=V; the last wins), "cwd", "user" (USER[:GROUP,...], names
	 * or numbers), "timeout_ms", "rows", "cols" and "stop_signal" (a shutdown sends this signal
	 * to the main command, and ends the other processes once the main command has ended).
	 *
	 * Flags: "stdin" (without it, input is /dev/null), "tty", "detach" (the connection ends at
	 * AGENT_OK and the command lives on), "outlives" (it is not killed when the host closes the
	 * connection), "main" (the output also goes to the log, and the VM
	 * shuts down when the command ends) and "allow_fork" (the vmfork command is on PATH even if
	 * "env" sets PATH).
	 *
	 * Each field "rlimit" is a resource's number, its two limits and its name, with spaces.
	 */
	AGENT_EXEC = 3,

	/*
	 * Copy a file or tree into or out of the guest. See wire/file_tree.h. Field: "path".
	 * AGENT_PUT also takes "user" (the owner of what is copied), and the flag "parents"
	 * (missing parent directories are made, owned by root) or "own_parents" (the same, owned by
	 * "user").
	 */
	AGENT_PUT = 4,
	AGENT_GET = 5,

	/* Ends every process, flushes the disk and powers off. Field: "grace_ms". */
	AGENT_SHUTDOWN = 6,

	/*
	 * As AGENT_EXEC, with the field "session", a name. When the connection closes, or the VM is
	 * cloned, the command lives on with its stdin open and its output kept. The last frame may
	 * be AGENT_DETACHED. The name can be reused once AGENT_EXIT has been sent.
	 */
	AGENT_SESSION = 7,

	/*
	 * Takes over a session. AGENT_OK carries a struct agent_attached. The output that was kept
	 * follows, and then the connection continues as for AGENT_SESSION. Fields: "session",
	 * "rows", "cols".
	 */
	AGENT_ATTACH = 8,

	/*
	 * Lets the guest ask for forks. The connection replaces any earlier one of this type, and
	 * stays open for any number of these exchanges:
	 *   agent: AGENT_FORK_WANTED.
	 *   host:  AGENT_FORK_BEGIN, once nothing else can clone the VM.
	 *   agent: AGENT_OK with a u32, the number of children. 0 ends the exchange.
	 *   host:  AGENT_FORK_END, empty if the fork succeeded, or else with the reason.
	 *   agent: AGENT_OK, after which others may clone the VM again.
	 * When a child receives AGENT_SERVE_FORKS, it knows that the whole fork has succeeded.
	 */
	AGENT_SERVE_FORKS = 9,

	/*
	 * The first request after a hibernation. The agent closes the earlier connections, as for
	 * AGENT_CLONED, and sets the clock. Field: "time_ns".
	 */
	AGENT_WOKEN = 10,

	/* Makes a program PID 1, with the agent beside it. Field: "path". */
	AGENT_START_INIT = 11,

	/*
	 * Follows AGENT_BOOT for each mount, outermost first. Fields: "path", "index", the flag
	 * "read_only", and a "kind", which has more:
	 *   folder  The flags "overlay", and "seed" (if empty, it gets what the image has there).
	 *   disk    The volume "name" on the "disk" of that number, and "seed".
	 *   image   None: it is what the root disk has there.
	 *   tmpfs   "options".
	 *   text    A file of "text", with "mode", "uid" and "gid". It replaces one of that index.
	 *   root    Comes last, and makes "directory".
	 */
	AGENT_MOUNT = 12,

	/*
	 * After AGENT_OK these send records, each a struct and then text with its NUL, in frames of
	 * AGENT_STDOUT. The last frame is empty. The first has a struct agent_fork_times in its
	 * AGENT_OK, and a struct agent_file for each path. The second has a struct agent_process
	 * for each command.
	 */
	AGENT_LIST_FILES = 13,
	AGENT_LIST_PROCESSES = 14,

	/* Keeps the root disk clean and unchanged from AGENT_OK until the connection closes. */
	AGENT_FREEZE = 15,

	/* Signals the main command. Field: "signal". */
	AGENT_SIGNAL_MAIN = 16,

	/*
	 * May precede AGENT_CLONED, as may AGENT_MOUNT after it. The folders forget what they have
	 * cached, and "folder"... starts more, as in AGENT_BOOT.
	 */
	AGENT_RENEW_FOLDERS = 17,

	/* Answers once the guest's kernel has a route to the gateway, or after three seconds. */
	AGENT_AWAIT_LINK = 18,

	AGENT_OK = 32,
	/* u32: the exit status that fits (125, 126 or 127); then a message, with no NUL. */
	AGENT_ERROR = 33,
	AGENT_RUNNING_HOOKS = 34,

	/* From the host, during AGENT_EXEC. */
	AGENT_STDIN = 48,  /* Bytes; an empty frame is end of file. */
	AGENT_SIGNAL = 49, /* u32. */
	AGENT_RESIZE = 50, /* u16 rows, u16 columns. */
	/* u32: 0. Asks for AGENT_DETACHED once a session has read its input and waits for more. */
	AGENT_DETACH = 51,

	/* From the agent, during AGENT_EXEC. */
	AGENT_STDOUT = 64,
	AGENT_STDERR = 65,
	AGENT_STDIN_ACK = 66, /* u32: a count of further bytes consumed or discarded. */
	AGENT_EXIT = 67,      /* A struct agent_exit. */
	AGENT_DETACHED = 68,  /* u32: AGENT_DETACHED_* flags. */

	/* Types from here to 95 belong to wire/file_tree.h. */
	AGENT_FILE_TREE_FIRST = 80,

	/* During AGENT_SERVE_FORKS. */
	AGENT_FORK_WANTED = 96,
	AGENT_FORK_BEGIN = 97,
	AGENT_FORK_END = 98,
};

struct agent_exit {
	uint32_t status; /* The command's exit status, or 128 + signal. */
	uint32_t flags;
};

#define AGENT_EXIT_TIMED_OUT 1U

struct agent_attached {
	uint64_t dropped; /* Bytes of output lost since the session last had a client. */
	uint64_t flags;
};

#define AGENT_ATTACHED_STDIN 1U
#define AGENT_ATTACHED_TTY 2U

#define AGENT_DETACHED_TAKEN_OVER 1U

/* When the guest was last cloned, or zeros: by the clock that its original kept, and by its own. */
struct agent_fork_times {
	uint64_t original_ns, own_ns;
};

struct agent_file {
	uint64_t size, mtime_ns, ctime_ns;
	uint64_t birth_ns; /* Or 0. */
	uint32_t mode, uid, gid, unused;
};

struct agent_process {
	uint64_t cpu_ms;
	uint32_t pid, parent, uid, unused;
};
