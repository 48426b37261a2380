/* What is known of a node's file, and the calls to the server that keep that up to date. */
#include <sys/stat.h>

#include "base/util.h"
#include "client.h"

/* Notices keep a watched directory's entries right. The limit is for what inotify cannot see. */
#define WATCHED_S 60
#define UNWATCHED_S 1

uint32_t uid_for_server(uint32_t uid)
{
	return uid == client.uid ? FOLDER_SELF : uid;
}

uint32_t gid_for_server(uint32_t gid)
{
	return gid == client.gid ? FOLDER_SELF : gid;
}

bool node_is(const struct node *node, const struct folder_stat *stat)
{
	return !((node->stat.mode ^ stat->mode) & S_IFMT) &&
	       (node->epoch != remote_epoch() || node->stat.inode == stat->inode);
}

void node_update(struct node *node, const struct folder_stat *stat)
{
	node->stat = *stat;
	node->epoch = remote_epoch();
	node->shown_inode = node->shown_inode ?: stat->inode;
}

void node_note_cached(struct node *node)
{
	node->cached_mtime = node->stat.mtime;
	node->cached_size = node->stat.size;
}

uint64_t node_validity(const struct node *node)
{
	const struct node *watcher =
		node->parent && !S_ISDIR(node->stat.mode) ? node->parent : node;
	return watcher->is_watched ? WATCHED_S : UNWATCHED_S;
}

struct fuse_attr node_attributes(const struct node *node)
{
	const struct folder_stat *stat = &node->stat;

	return (struct fuse_attr){
		.ino = node->shown_inode,
		.size = stat->size,
		.blocks = stat->blocks,
		.atime = (uint64_t)stat->atime.seconds,
		.mtime = (uint64_t)stat->mtime.seconds,
		.ctime = (uint64_t)stat->ctime.seconds,
		.atimensec = (uint32_t)stat->atime.nanoseconds,
		.mtimensec = (uint32_t)stat->mtime.nanoseconds,
		.ctimensec = (uint32_t)stat->ctime.nanoseconds,
		.mode = stat->mode,
		.nlink = node->is_deleted ? 0 : stat->links,
		.uid = stat->uid == FOLDER_SELF ? client.uid : stat->uid,
		.gid = stat->gid == FOLDER_SELF ? client.gid : stat->gid,
		.blksize = 128 * KIB,
	};
}

/* ESTALE has the kernel look the name up again. The top may be replaced, if it is a file. */
int node_call(struct node *node, struct folder_request *request, const void *data, size_t size,
	      struct reply *reply)
{
	char path[PATH_MAX];
	int result = node_path(node, NULL, path);
	bool is_top = node->id == FUSE_ROOT_ID;

	request->node = node->id;
	request->inode = !is_top && node->epoch == remote_epoch() ? node->stat.inode : 0;
	if (result == 0)
		result = remote_call(request, path, data, size, reply);
	if (result == 0 && reply->head.stat.mode) {
		if ((reply->head.stat.mode ^ node->stat.mode) & S_IFMT)
			result = -ESTALE;
		else
			node_update(node, &reply->head.stat);
	}
	if (is_top ||
	    (result != -ESTALE && result != -ENOENT && result != -ENOTDIR && result != -ELOOP))
		return result;

	client.changes++;
	node_move(node, NULL, NULL);
	if (!node->opens || request->op == FOLDER_OPEN)
		return -ESTALE;
	result = remote_call(request, "", data, size, reply);
	if (result == 0 && reply->head.stat.mode)
		node_update(node, &reply->head.stat);
	return result;
}

int entry_call(const struct node *parent, const char *name, struct folder_request *request,
	       const char *data, struct reply *reply)
{
	char path[PATH_MAX];

	client.changes += request->op >= FOLDER_CREATE;
	return node_path(parent, name, path)
		       ?: remote_call(request, path, data, data ? strlen(data) : 0, reply);
}

void node_watch(struct node *node)
{
	struct reply reply;
	node->is_watched =
		node_call(node, &(struct folder_request){ FOLDER_WATCH }, NULL, 0, &reply) == 0 &&
		reply.head.flags & FOLDER_IS_WATCHED;
}
