/* Answers and notices to the kernel. */
#include <sys/uio.h>

#include "base/util.h"
#include "client.h"

struct client client;

static int tell_kernel(uint64_t unique, int error, const void *out, size_t size)
{
	struct fuse_out_header head = { (uint32_t)(sizeof(head) + size), error, unique };
	struct iovec parts[] = { { &head, sizeof(head) }, { (void *)out, size } };
	return writev(client.fuse, parts, ARRAY_SIZE(parts)) < 0 ? -errno : 0;
}

int call_reply(const struct call *call, const void *out, size_t size)
{
	tell_kernel(call->head->unique, 0, out, size);
	return 0;
}

int notify_kernel(int code, const void *out, size_t size)
{
	return tell_kernel(0, code, out, size);
}

void call_fail(const struct call *call, int error)
{
	tell_kernel(call->head->unique, error, NULL, 0);
}

void node_forget_attributes(struct node *node)
{
	struct fuse_notify_inval_inode_out out = { node->id, .off = -1 };
	notify_kernel(FUSE_NOTIFY_INVAL_INODE, &out, sizeof(out));
}
