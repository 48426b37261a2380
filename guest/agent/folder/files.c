/* The kernel's requests about a node itself: its attributes and its content. */
#include <fcntl.h>
#include <sys/stat.h>

#include "base/util.h"
#include "client.h"

static int reply_attributes(const struct call *call)
{
	struct fuse_attr_out out = { node_validity(call->node),
				     .attr = node_attributes(call->node) };
	return call_reply(call, &out, sizeof(out));
}

int fuse_getattr(const struct call *call)
{
	struct reply reply;
	return node_call(call->node, &(struct folder_request){ FOLDER_STAT }, NULL, 0, &reply)
		       ?: reply_attributes(call);
}

static struct folder_time time_to_set(bool is_set, bool is_now, uint64_t seconds, uint32_t ns)
{
	return (struct folder_time){ (int64_t)seconds, !is_set	? UTIME_OMIT
						       : is_now ? UTIME_NOW
								: ns };
}

int fuse_setattr(const struct call *call)
{
	const struct fuse_setattr_in *in = call->in;
	const struct folder_stat *old = &call->node->stat;
	uint32_t valid = in->valid;
	struct reply reply;
	struct folder_request request = {
		FOLDER_SET,
		.flags = (valid & FATTR_MODE ? FOLDER_SET_MODE : 0) |
			 (valid & (FATTR_UID | FATTR_GID) ? FOLDER_SET_OWNER : 0) |
			 (valid & FATTR_SIZE ? FOLDER_SET_SIZE : 0) |
			 (valid & (FATTR_ATIME | FATTR_MTIME) ? FOLDER_SET_TIMES : 0),
		.offset = in->size,
		.mode = in->mode,
		.uid = valid & FATTR_UID ? uid_for_server(in->uid) : old->uid,
		.gid = valid & FATTR_GID ? gid_for_server(in->gid) : old->gid,
		.atime = time_to_set(valid & FATTR_ATIME, valid & FATTR_ATIME_NOW, in->atime,
				     in->atimensec),
		.mtime = time_to_set(valid & FATTR_MTIME, valid & FATTR_MTIME_NOW, in->mtime,
				     in->mtimensec),
	};

	client.changes++;
	int result = node_call(call->node, &request, NULL, 0, &reply);
	/* The server opened the file to cut it. */
	if (valid & FATTR_SIZE && !call->node->opens)
		remote_tell(&(struct folder_request){ FOLDER_CLOSE, .node = call->node->id }, "");
	return result ?: reply_attributes(call);
}

int fuse_readlink(const struct call *call)
{
	struct reply reply;
	return node_call(call->node, &(struct folder_request){ FOLDER_READ_LINK }, NULL, 0, &reply)
		       ?: call_reply(call, reply.data, reply.head.size);
}

int fuse_statfs(const struct call *call)
{
	struct reply reply;
	struct folder_space space;
	int result = remote_call(&(struct folder_request){ FOLDER_SPACE }, "", NULL, 0, &reply);
	if (result < 0)
		return result;

	memcpy(&space, reply.data, sizeof(space));
	struct fuse_kstatfs out = { space.blocks,     space.free,
				    space.available,  space.files,
				    space.free_files, (uint32_t)space.block_size,
				    NAME_MAX,	      (uint32_t)space.block_size };
	return call_reply(call, &out, sizeof(out));
}

/* Each open asks the host, so it sees whatever was written there before, notice or none. */
int fuse_open(const struct call *call)
{
	const struct fuse_open_in *in = call->in;
	struct node *node = call->node;
	struct reply reply;
	struct folder_request request = { FOLDER_OPEN, .flags = (in->flags & O_ACCMODE) == O_RDONLY
									? 0
									: FOLDER_WRITABLE };
	struct folder_stat known = node->stat;

	int result = node_call(node, &request, NULL, 0, &reply);
	if (result < 0)
		return result;
	bool is_cached =
		node->cached_size == node->stat.size &&
		!memcmp(&node->cached_mtime, &node->stat.mtime, sizeof(node->cached_mtime));
	if (memcmp(&known.ctime, &node->stat.ctime, sizeof(known.ctime)) ||
	    known.size != node->stat.size)
		node_forget_attributes(node);
	node_note_cached(node);
	node->opens++;
	return call_reply(call,
			  &(struct fuse_open_out){ .open_flags = is_cached ? FOPEN_KEEP_CACHE : 0 },
			  sizeof(struct fuse_open_out));
}

int fuse_release(const struct call *call)
{
	struct node *node = call->node;
	struct reply reply;

	call_reply(call, NULL, 0);
	if (--node->opens > 0)
		return 0;
	remote_tell(&(struct folder_request){ FOLDER_CLOSE, .node = node->id }, "");
	if (node->is_deleted && node->parent) {
		entry_call(node->parent, node->name, &(struct folder_request){ FOLDER_REMOVE },
			   NULL, &reply);
		node_move(node, NULL, NULL);
	} else {
		node_release(node);
	}
	return 0;
}

int fuse_read(const struct call *call)
{
	const struct fuse_read_in *in = call->in;
	struct folder_request request = { FOLDER_READ, .offset = in->offset, .length = in->size };
	struct reply reply;

	return node_call(call->node, &request, NULL, 0, &reply)
		       ?: call_reply(call, reply.data, reply.head.size);
}

/* The host finds the end for an append, since another VM may be appending too. */
int fuse_write(const struct call *call)
{
	const struct fuse_write_in *in = call->in;
	bool appends = in->flags & O_APPEND && !(in->write_flags & FUSE_WRITE_CACHE);
	struct folder_request request = { FOLDER_WRITE, .offset = in->offset,
					  .flags = appends ? FOLDER_APPEND : 0 };
	struct node *node = call->node;
	bool was_cached = node->cached_mtime.seconds;
	struct reply reply;

	client.changes++;
	int result = node_call(node, &request, in + 1, in->size, &reply);
	if (result < 0)
		return result;
	if (was_cached && (!appends || node->stat.size == in->offset + in->size))
		node_note_cached(node);
	return call_reply(call, &(struct fuse_write_out){ in->size },
			  sizeof(struct fuse_write_out));
}

int fuse_fsync(const struct call *call)
{
	const struct fuse_fsync_in *in = call->in;
	struct reply reply;
	struct folder_request request = {
		FOLDER_SYNC,
		.flags = (in->fsync_flags & FUSE_FSYNC_FDATASYNC ? FOLDER_DATA_ONLY : 0) |
			 (call->head->opcode == FUSE_FSYNCDIR ? FOLDER_IS_DIRECTORY : 0),
	};
	return node_call(call->node, &request, NULL, 0, &reply) ?: call_reply(call, NULL, 0);
}
