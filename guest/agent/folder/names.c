/* The kernel's requests about the entries of a directory. */
#include <fcntl.h>
#include <sys/stat.h>

#include "base/name.h"
#include "client.h"

struct node *entry_node(struct node *parent, const char *name, const struct folder_stat *stat)
{
	struct node *node = node_by_name(parent, name);
	if (!node || !node_is(node, stat))
		node = node_new(parent, name);
	node_update(node, stat);
	return node;
}

struct fuse_entry_out entry_describe(struct node *node)
{
	uint64_t validity = node_validity(node);

	node->lookups++;
	return (struct fuse_entry_out){ node->id, .entry_valid = validity, .attr_valid = validity,
					.attr = node_attributes(node) };
}

/* A directory is watched from the start, since a program may watch it without ever reading it. */
static int reply_entry(const struct call *call, const char *name, const struct folder_stat *stat)
{
	struct node *node = entry_node(call->node, name, stat);

	node->lookups++;
	if (S_ISDIR(stat->mode) && !node->is_watched)
		node_watch(node);
	node->lookups--;
	struct fuse_entry_out out = entry_describe(node);
	return call_reply(call, &out, sizeof(out));
}

static void drop_name(const struct node *parent, const char *name)
{
	struct node *node = node_by_name(parent, name);
	if (node)
		node_move(node, NULL, NULL);
}

int fuse_lookup(const struct call *call)
{
	const struct folder_stat *known = preview_find(call->node, call->in);
	if (known)
		return reply_entry(call, call->in, known);

	struct reply reply;
	int result = entry_call(call->node, call->in, &(struct folder_request){ FOLDER_STAT }, NULL,
				&reply);
	if (result == -ENOENT)
		drop_name(call->node, call->in);
	if (result < 0)
		return result;
	reply_entry(call, call->in, &reply.head.stat);
	if (!S_ISDIR(reply.head.stat.mode))
		preview_count_lookup(call->node);
	return 0;
}

static struct folder_request creation(const struct call *call, uint32_t mode)
{
	const struct folder_stat *parent = &call->node->stat;

	return (struct folder_request){
		FOLDER_CREATE,
		.mode = mode,
		.uid = uid_for_server(call->head->uid),
		.gid = parent->mode & S_ISGID ? parent->gid : gid_for_server(call->head->gid),
	};
}

static int make(const struct call *call, const char *name, uint32_t mode, const char *target)
{
	struct folder_request request = creation(call, mode);
	struct reply reply;
	int result = entry_call(call->node, name, &request, target, &reply);
	if (result < 0)
		return result;
	drop_name(call->node, name);
	return reply_entry(call, name, &reply.head.stat);
}

int fuse_mknod(const struct call *call)
{
	const struct fuse_mknod_in *in = call->in;
	return make(call, (const char *)(in + 1), in->mode, NULL);
}

int fuse_mkdir(const struct call *call)
{
	const struct fuse_mkdir_in *in = call->in;
	return make(call, (const char *)(in + 1), S_IFDIR | in->mode, NULL);
}

int fuse_symlink(const struct call *call)
{
	const char *name = call->in;
	return make(call, name, S_IFLNK, name + strlen(name) + 1);
}

int fuse_create(const struct call *call)
{
	const struct fuse_create_in *in = call->in;
	const char *name = (const char *)(in + 1);
	struct folder_request request = creation(call, S_IFREG | (in->mode & ALLPERMS));
	struct node *node = node_new(NULL, NULL);
	struct reply reply;

	request.node = node->id;
	request.flags = FOLDER_WRITABLE;
	int result = entry_call(call->node, name, &request, NULL, &reply);
	if (result < 0) {
		node_release(node);
		/* Another has made it since the lookup, which ESTALE has the kernel repeat. */
		return result == -EEXIST && !(in->flags & O_EXCL) ? -ESTALE : result;
	}

	node_move(node, call->node, name);
	node_update(node, &reply.head.stat);
	node_note_cached(node);
	node->opens++;
	struct {
		struct fuse_entry_out entry;
		struct fuse_open_out open;
	} out = { entry_describe(node) };
	return call_reply(call, &out, sizeof(out));
}

static int link_node(const struct node *node, const struct node *parent, const char *name,
		     struct reply *reply)
{
	char old[PATH_MAX];
	return node_path(node, NULL, old)
		       ?: entry_call(parent, name, &(struct folder_request){ FOLDER_LINK }, old,
				     reply);
}

int fuse_link(const struct call *call)
{
	const struct fuse_link_in *in = call->in;
	const char *name = (const char *)(in + 1);
	struct node *old = node_by_id(in->oldnodeid);
	struct reply reply;

	int result = link_node(old, call->node, name, &reply);
	if (result != 0)
		return result;
	node_forget_attributes(old);
	drop_name(call->node, name);
	return reply_entry(call, name, &reply.head.stat);
}

/*
 * Makes a request that takes the name `name` from its file. If that is open, it first gets another
 * name, by which any later server finds it. Failing that, it lasts as long as this server.
 */
static int displace(const struct node *parent, const char *name, struct folder_request *request,
		    const char *data)
{
	struct node *node = node_by_name(parent, name), *top = node_by_id(FUSE_ROOT_ID);
	char spare[sizeof(FOLDER_OPEN_PREFIX) + 16] = FOLDER_OPEN_PREFIX;
	struct reply reply;
	bool is_kept = false;

	if (node && node->opens) {
		random_hex(spare + strlen(spare), sizeof(spare) - strlen(spare));
		is_kept = link_node(node, top, spare, &reply) == 0;
	}
	int result = entry_call(parent, name, request, data, &reply);
	if (result < 0 && is_kept)
		entry_call(top, spare, &(struct folder_request){ FOLDER_REMOVE }, NULL, &reply);
	if (result == 0 && node) {
		node->is_deleted = true;
		node_move(node, is_kept ? top : NULL, spare);
	}
	return result;
}

int fuse_remove(const struct call *call)
{
	struct folder_request request = { FOLDER_REMOVE, .flags = call->head->opcode == FUSE_RMDIR
									  ? FOLDER_IS_DIRECTORY
									  : 0 };
	return displace(call->node, call->in, &request, NULL) ?: call_reply(call, NULL, 0);
}

int fuse_rename(const struct call *call)
{
	const struct fuse_rename2_in *in = call->in;
	bool has_flags = call->head->opcode == FUSE_RENAME2;
	const char *name =
		(const char *)in + (has_flags ? sizeof(*in) : sizeof(struct fuse_rename_in));
	const char *new_name = name + strlen(name) + 1;
	struct folder_request request = { FOLDER_RENAME, .mode = has_flags ? in->flags : 0 };
	struct node *parent = call->node, *new_parent = node_by_id(in->newdir);
	struct node *node = node_by_name(parent, name), *other = node_by_name(new_parent, new_name);
	struct reply reply;
	char old[PATH_MAX];

	bool exchanges = request.mode & RENAME_EXCHANGE;
	int result = node_path(parent, name, old)
			     ?: exchanges ? entry_call(new_parent, new_name, &request, old, &reply)
					  : displace(new_parent, new_name, &request, old);
	if (result < 0)
		return result;

	if (node)
		node_move(node, new_parent, new_name);
	if (exchanges && other)
		node_move(other, parent, name);
	return call_reply(call, NULL, 0);
}
