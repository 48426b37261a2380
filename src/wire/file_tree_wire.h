/*
 * The frames of wire/file_tree.h, and what its sender and receiver share.
 *
 *   entry    = FILE DATA... empty-DATA | LINK | ENTER entry... LEAVE
 *   sender   = entry RESULT
 *   receiver = RESULT
 *
 * Either side may send a failed RESULT early. Each sends exactly one and reads on to the other's,
 * because closing a socket with unread data could reset it and lose the message.
 */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "wire/file_tree_undo.h"
#include "wire/frame.h"

/* A guest's vsock allocates a packet in one piece, which past 32 KiB can fail. */
#define FILE_TREE_DATA_SIZE ((size_t)28 << 10)

enum file_tree_frame_type {
	FILE_TREE_FILE = AGENT_FILE_TREE_FIRST, /* Attributes, then the name. */
	FILE_TREE_DATA = 81,
	FILE_TREE_LINK = 82,  /* Attributes, the name, a NUL, the target. */
	FILE_TREE_ENTER = 83, /* As FILE. At the top, the name "." asks for a merge. */
	FILE_TREE_LEAVE = 84,
	FILE_TREE_RESULT = 85, /* u32: 0 or an errno; then a message. */
};

struct file_tree_attributes {
	int64_t mtime_s;
	uint32_t mtime_ns;
	uint32_t mode;
};

/* One side of a copy. */
struct file_tree {
	int socket;
	struct error *err;
	struct frame frame; /* The last one received. */
	bool peer_done;	    /* The peer's RESULT has arrived, or the connection has failed. */
	unsigned int depth;
	struct undo_log created; /* Used by file_tree_receive() alone. */
	char path[1024];	 /* Of the current entry, for messages only: it may be cut short. */
};

/* The name that the top-level entry of `source` travels under. */
void file_tree_top_name(const char *source, char name[static NAME_MAX + 1]);

/* Appends `name` to tree->path. Returns the old length, for the caller to restore. */
size_t file_tree_push_path(struct file_tree *tree, const char *name);

/* Receives a frame. If the frame is a RESULT that reports a failure, returns that failure. */
int file_tree_next(struct file_tree *tree);

/* Sends a frame, unless the receiver has failed. */
int file_tree_put(struct file_tree *tree, uint32_t type, const void *payload, size_t size);

/* Sends a FILE, LINK or ENTER frame in the same way. `target` is a link's target, or NULL. */
int file_tree_put_entry(struct file_tree *tree, uint32_t type, const struct stat *status,
			const char *name, const char *target);

static inline int file_tree_protocol_error(struct file_tree *tree, const char *what)
{
	return error_set(tree->err, EPROTO, "the other side of the copy sent %s", what);
}

/* Exchanges RESULT frames. `result` is this side's outcome. Returns that of the whole copy. */
int file_tree_finish(struct file_tree *tree, int result);
