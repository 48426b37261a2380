/* Takes the kernel's FUSE requests, one at a time. */
#include "../support.h"
#include "base/util.h"
#include "client.h"
#include "replay.h"

/* That of the structures here, whatever the build's headers have since added. */
#define MINOR_VERSION 31
#define BUFFER_SIZE (FOLDER_MAX_DATA + 8 * KIB)

/* Without a write-back cache, so that the host has each write once write(2) returns. */
static int init(const struct call *call)
{
	const struct fuse_init_in *in = call->in;
	struct fuse_init_out out = {
		.major = FUSE_KERNEL_VERSION,
		.minor = MINOR_VERSION,
		.max_readahead = FOLDER_MAX_DATA,
		.flags = in->flags & (FUSE_ASYNC_READ | FUSE_BIG_WRITES | FUSE_MAX_PAGES |
				      FUSE_DO_READDIRPLUS | FUSE_READDIRPLUS_AUTO),
		/* A close is a background request, and must not be overtaken by what follows it. */
		.max_background = UINT16_MAX,
		.congestion_threshold = UINT16_MAX,
		.max_write = FOLDER_MAX_DATA,
		.max_pages = FOLDER_MAX_DATA / getpagesize(),
	};
	return call_reply(call, &out, sizeof(out));
}

static void forget_node(struct node *node, uint64_t lookups)
{
	if (node) {
		node->lookups -= MIN(lookups, node->lookups);
		node_release(node);
	}
}

static int forget(const struct call *call)
{
	forget_node(call->node, ((const struct fuse_forget_in *)call->in)->nlookup);
	return 0;
}

static int forget_many(const struct call *call)
{
	const struct fuse_batch_forget_in *in = call->in;
	const struct fuse_forget_one *each = (const void *)(in + 1);

	for (uint32_t i = 0; i < in->count; i++)
		forget_node(node_by_id(each[i].nodeid), each[i].nlookup);
	return 0;
}

/* The kernel does without the rest, or does them itself, as it does locks. */
static call_fn *const handlers[] = {
	[FUSE_INIT] = init,
	[FUSE_FORGET] = forget,
	[FUSE_BATCH_FORGET] = forget_many,
	[FUSE_GETATTR] = fuse_getattr,
	[FUSE_SETATTR] = fuse_setattr,
	[FUSE_READLINK] = fuse_readlink,
	[FUSE_STATFS] = fuse_statfs,
	[FUSE_OPEN] = fuse_open,
	[FUSE_RELEASE] = fuse_release,
	[FUSE_READ] = fuse_read,
	[FUSE_WRITE] = fuse_write,
	[FUSE_FSYNC] = fuse_fsync,
	[FUSE_FSYNCDIR] = fuse_fsync,
	[FUSE_LOOKUP] = fuse_lookup,
	[FUSE_MKNOD] = fuse_mknod,
	[FUSE_MKDIR] = fuse_mkdir,
	[FUSE_SYMLINK] = fuse_symlink,
	[FUSE_CREATE] = fuse_create,
	[FUSE_LINK] = fuse_link,
	[FUSE_UNLINK] = fuse_remove,
	[FUSE_RMDIR] = fuse_remove,
	[FUSE_RENAME] = fuse_rename,
	[FUSE_RENAME2] = fuse_rename,
	[FUSE_OPENDIR] = fuse_opendir,
	[FUSE_READDIR] = fuse_readdir,
	[FUSE_READDIRPLUS] = fuse_readdir,
	[FUSE_RELEASEDIR] = fuse_releasedir,
};

void calls_serve(void)
{
	struct fuse_in_header *head = allocate(BUFFER_SIZE);

	for (;; changes_catch_up()) {
		if (!remote_wait(client.fuse))
			continue;
		if (read(client.fuse, head, BUFFER_SIZE) < 0) {
			if (errno == ENODEV) /* It has been unmounted. */
				_exit(EXIT_SUCCESS);
			continue;
		}

		struct call call = { head, head + 1, node_by_id(head->nodeid) };
		call_fn *handle =
			head->opcode < ARRAY_SIZE(handlers) ? handlers[head->opcode] : NULL;
		int result = handle ? (replay_handler(&call) ?: handle)(&call) : -ENOSYS;
		if (result < 0)
			call_fail(&call, result);
	}
}
