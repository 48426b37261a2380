/*
 * What a guest's folder client and vmfork-folder say to each other, over one vsock connection for
 * each shared folder. Clients live on inside snapshots, so this is only ever added to.
 *
 * The client has all the state, and names files by path. So a new server can take over at any
 * moment, on the same folder or on a copy. The host opens the connection, and a new one replaces
 * the last. The client then sends again the one request that had no answer. A request that changes
 * something has a serial number, by which the new server knows whether it was carried out.
 *
 * A request is a struct folder_request, a path with its NUL, and any data. A path is relative, has
 * no "..", and crosses no symbolic link. The folder itself is ".". An empty path means the file
 * that is open as `node`. The server sends struct folder_message, and then any data.
 */
#pragma once

#include <limits.h>
#include <stdint.h>

/* In the guest. A mount's index is added. */
#define FOLDER_FIRST_PORT 2048
#define FOLDER_MAX_DATA (1U << 20)

/* A link in the folder's top keeps a file that the guest has deleted, until the guest closes it. */
#define FOLDER_OPEN_PREFIX ".vmfork-open-"

/* As a user or a group: that of the server, for which the client chooses one of the guest's. */
#define FOLDER_SELF UINT32_MAX

enum folder_op {
	FOLDER_STAT = 1,
	/* Asks for notices about the directory `node`. The reply has FOLDER_IS_WATCHED, or not. */
	FOLDER_WATCH = 2,
	/*
	 * The same with no reply, but FOLDER_UNWATCHED on failure. Also asks for a notice about
	 * each entry that was modified after `mtime`.
	 */
	FOLDER_REWATCH = 3,
	/* From `offset`. The data is entries. `value` is the next offset, or 0 at the end. */
	FOLDER_LIST = 4,
	FOLDER_READ_LINK = 5,
	FOLDER_SPACE = 6, /* The data is a struct folder_space. */
	/* An open file is only a cache: the server opens it again by its path when it must. */
	FOLDER_OPEN = 7,
	FOLDER_CLOSE = 8, /* No reply. */
	FOLDER_READ = 9,
	FOLDER_SYNC = 10,

	/* The rest change something. A `mode` has the type, and for a symbolic link data follows.
	 */
	FOLDER_CREATE = 32,
	/* For these two the data is the old path. RENAME's `mode` has the flags of renameat2(2). */
	FOLDER_LINK = 33,
	FOLDER_RENAME = 34,
	FOLDER_REMOVE = 35,
	FOLDER_SET = 36, /* `offset` is the size. */
	FOLDER_WRITE = 37,
};

enum folder_flag {
	FOLDER_WRITABLE = 1 << 0,     /* OPEN; and CREATE, which then opens the file too */
	FOLDER_APPEND = 1 << 1,	      /* WRITE */
	FOLDER_IS_DIRECTORY = 1 << 2, /* REMOVE, SYNC, and notices */
	FOLDER_DATA_ONLY = 1 << 3,    /* SYNC */
	FOLDER_SET_MODE = 1 << 4,
	FOLDER_SET_OWNER = 1 << 5,
	FOLDER_SET_SIZE = 1 << 6,
	FOLDER_SET_TIMES = 1 << 7, /* As utimensat(2) takes them. */
	FOLDER_IS_WATCHED = 1 << 8,
};

struct folder_time {
	int64_t seconds, nanoseconds;
};

struct folder_request {
	uint32_t op;
	uint32_t size; /* Of the path and the data. */
	uint64_t serial;
	uint64_t node;	/* The client's number for the file. */
	uint64_t inode; /* Unless 0, the request is ESTALE if the path leads to another. */
	uint64_t offset;
	uint32_t length;
	uint32_t flags;
	uint32_t mode, uid, gid;
	uint32_t unused;
	struct folder_time atime, mtime;
};

struct folder_stat {
	uint64_t inode, size, blocks;
	struct folder_time atime, mtime, ctime;
	uint32_t mode, links, uid, gid;
};

enum folder_message_kind {
	FOLDER_REPLY = 1,
	/* Notices of others' changes. `value` is a directory's node, and the data a name, or none.
	 */
	FOLDER_ADDED = 2,
	FOLDER_REMOVED = 3,
	FOLDER_CHANGED = 4,
	FOLDER_UNWATCHED = 5,
	FOLDER_OVERFLOW = 6, /* Notices were lost. */
};

struct folder_message {
	uint32_t kind;
	uint32_t size;
	uint32_t error; /* An errno. */
	uint32_t flags;
	uint64_t value;
	struct folder_time now;
	struct folder_stat stat; /* From the requests that name one file which then exists. */
};

/* The name follows, with 1 to 8 NULs. */
struct folder_entry {
	struct folder_stat stat;
	uint64_t size; /* With the name. */
	char name[];
};

struct folder_space {
	uint64_t block_size, blocks, free, available, files, free_files;
};
