#include "replay.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "../support.h"
#include "base/io.h"
#include "base/util.h"

#define BACKLOG_BYTES (1 << 20)

struct event {
	uint32_t kind;
	uint32_t size; /* Of the path, which follows. */
	uint64_t parent;
	uint64_t open_node; /* Whose cached pages are to be dropped, or 0. */
	bool is_directory, is_known;
};

static int events;
static pid_t actor;

/* Shared with the actor, who writes it before each call: the entry, and what is to befall it. */
static struct act {
	uint32_t kind;
	uint32_t type;
	uint64_t parent;
	char name[NAME_MAX + 1];
} *act;

/* In the actor. */

static void act_out(const struct event *event, const char *path)
{
	static const struct timespec modified[] = { { 0, UTIME_OMIT }, { 0, UTIME_NOW } };
	struct fuse_notify_inval_inode_out pages = { event->open_node };
	bool is_added = event->kind == FOLDER_ADDED;

	*act = (struct act){ FOLDER_REMOVED, event->is_directory ? S_IFDIR : S_IFREG,
			     event->parent };
	copy_text(act->name, strrchr(path, '/') + 1);
	if (event->kind == FOLDER_REMOVED || (is_added && event->is_known))
		(void)unlinkat(AT_FDCWD, path, event->is_directory ? AT_REMOVEDIR : 0);
	act->kind = FOLDER_ADDED;
	if (is_added)
		(void)(event->is_directory ? mkdir(path, 0) : mknod(path, S_IFREG, 0));
	act->kind = FOLDER_CHANGED;
	if (event->kind == FOLDER_REMOVED)
		return;

	if (event->open_node)
		notify_kernel(FUSE_NOTIFY_INVAL_INODE, &pages, sizeof(pages));
	/* The close comes first: a program that is open for writing cannot be started. */
	struct stat status;
	if (lstat(path, &status) == 0 && S_ISREG(status.st_mode))
		close(open(path, O_WRONLY | O_NOFOLLOW | O_NONBLOCK));
	(void)utimensat(AT_FDCWD, path, modified, AT_SYMLINK_NOFOLLOW);
}

static _Noreturn void run_actor(int input, const char *mount)
{
	struct event event;
	char path[2 * PATH_MAX], *rest = stpcpy(path, mount);

	while (read_full(input, &event, sizeof(event)) == 0 &&
	       read_full(input, rest + 1, event.size) == 0) {
		rest[0] = strcmp(rest + 1, ".") ? '/' : '\0';
		act_out(&event, path);
	}
	_exit(EXIT_SUCCESS);
}

/* In the client. */

void replay_start(const char *mount)
{
	int ends[2];

	act = mmap(NULL, sizeof(*act), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (act == MAP_FAILED || pipe(ends) < 0 || (actor = fork()) < 0)
		die("starting a shared folder");
	close(ends[actor == 0]);
	if (actor == 0)
		run_actor(ends[0], mount);
	events = ends[1];
	(void)fcntl(events, F_SETPIPE_SZ, BACKLOG_BYTES);
	(void)fcntl(events, F_SETFL, O_NONBLOCK);
}

void replay_add(const struct folder_message *notice, const struct node *parent, const char *name,
		const struct node *node)
{
	struct {
		struct event event;
		char path[PATH_MAX];
	} record = { { notice->kind, 0, parent->id, node && node->opens ? node->id : 0,
		       notice->flags & FOLDER_IS_DIRECTORY, node } };

	if (node_path(parent, name[0] ? name : NULL, record.path) < 0)
		return;
	record.event.size = (uint32_t)strlen(record.path) + 1;
	size_t size = sizeof(record.event) + record.event.size;
	if (size <= PIPE_BUF && write(events, &record, size) < 0)
		return;
}

static int find_nothing(const struct call *call)
{
	(void)call;
	return -ENOENT;
}

/* What has gone must be found, to be removed. */
static int find_ghost(const struct call *call)
{
	struct node *node = node_by_name(call->node, act->name);
	if (!node) {
		node = node_new(call->node, act->name);
		node_update(node, &(struct folder_stat){ 1, .mode = act->type, .links = 1 });
	}
	struct fuse_entry_out out = entry_describe(node);
	out.entry_valid = out.attr_valid = 0;
	return call_reply(call, &out, sizeof(out));
}

/* Unless the name has come back, and the kernel has the new file. */
static int remove_ghost(const struct call *call)
{
	struct node *node = node_by_name(call->node, act->name);
	struct reply reply;

	if (node &&
	    entry_call(call->node, act->name, &(struct folder_request){ FOLDER_STAT }, NULL,
		       &reply) == 0 &&
	    node_is(node, &reply.head.stat))
		return -EBUSY;
	if (node)
		node_move(node, NULL, NULL);
	return call_reply(call, NULL, 0);
}

static int find_made(const struct call *call)
{
	return fuse_lookup(&(struct call){ call->head, act->name, call->node });
}

static int open_untouched(const struct call *call)
{
	call->node->opens++;
	return call_reply(call, &(struct fuse_open_out){ .open_flags = FOPEN_KEEP_CACHE },
			  sizeof(struct fuse_open_out));
}

call_fn *replay_handler(const struct call *call)
{
	if (call->head->pid != (uint32_t)actor)
		return NULL;

	switch (call->head->opcode) {
	case FUSE_LOOKUP:
		if (call->node->id != act->parent || strcmp(call->in, act->name))
			return NULL;
		if (act->kind == FOLDER_ADDED && !node_by_name(call->node, act->name))
			return find_nothing;
		return act->kind == FOLDER_REMOVED ? find_ghost : NULL;
	case FUSE_UNLINK:
	case FUSE_RMDIR:
		return remove_ghost;
	case FUSE_MKNOD:
	case FUSE_MKDIR:
		return find_made;
	case FUSE_OPEN:
		return open_untouched;
	case FUSE_SETATTR:
		return fuse_getattr;
	default:
		return NULL;
	}
}
