/* What the parts of a folder's client share. Functions that return an int give a negative errno. */
#pragma once

#include <linux/fuse.h>

#include "nodes.h"
#include "remote.h"

extern struct client {
	int fuse;
	uint32_t uid, gid; /* Who FOLDER_SELF is in this guest. */
	/* Counts the changes, the guest's and others', so that a listing can tell that it is old.
	 */
	uint64_t changes;
} client;

/* A request of the kernel's. */
struct call {
	const struct fuse_in_header *head;
	const void *in;
	struct node *node;
};

/* It has answered with call_reply() unless it fails. */
typedef int call_fn(const struct call *call);

/* kernel.c */
int call_reply(const struct call *call, const void *out, size_t size);
void call_fail(const struct call *call, int error);
int notify_kernel(int code, const void *out, size_t size);
void node_forget_attributes(struct node *node);

/* calls.c */
_Noreturn void calls_serve(void);

/* files.c: requests about a node itself. */
call_fn fuse_getattr, fuse_setattr, fuse_readlink, fuse_statfs, fuse_open, fuse_release, fuse_read,
	fuse_write, fuse_fsync;

/* attributes.c */
int entry_call(const struct node *parent, const char *name, struct folder_request *request,
	       const char *data, struct reply *reply);
/* A node that has no name, or no longer leads to its file, is ESTALE unless it is open. */
int node_call(struct node *node, struct folder_request *request, const void *data, size_t size,
	      struct reply *reply);
void node_watch(struct node *node);
void node_update(struct node *node, const struct folder_stat *stat);
/* Says that the kernel's cached pages are of the node's `stat`. */
void node_note_cached(struct node *node);
bool node_is(const struct node *node, const struct folder_stat *stat);
struct fuse_attr node_attributes(const struct node *node);
/* In seconds: how long the kernel may believe what it is told of the node. */
uint64_t node_validity(const struct node *node);
uint32_t uid_for_server(uint32_t uid);
uint32_t gid_for_server(uint32_t gid);

/* names.c: requests about the entries of a directory. */
call_fn fuse_lookup, fuse_mknod, fuse_mkdir, fuse_symlink, fuse_create, fuse_link, fuse_remove,
	fuse_rename;
/* The entry's node, which is new unless the one that has the name is of that file. */
struct node *entry_node(struct node *parent, const char *name, const struct folder_stat *stat);
/* Counts as a lookup. */
struct fuse_entry_out entry_describe(struct node *node);

/* previews.c. Returns NULL if the host must be asked. */
const struct folder_stat *preview_find(const struct node *directory, const char *name);
void preview_count_lookup(struct node *directory);

/* listing.c */
call_fn fuse_opendir, fuse_readdir, fuse_releasedir;

/* changes.c: what others do to the folder. */
void changes_notice(const struct folder_message *notice, const char *name);
/* Call between requests. */
void changes_catch_up(void);
