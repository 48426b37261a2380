/* The verb that reports changes in a directory. */
#include <fts.h>
#include <poll.h>
#include <sys/inotify.h>

#include "helper.h"

static const struct {
	uint32_t mask;
	const char *name;
} kinds[] = {
	{ IN_CREATE | IN_MOVED_TO, "create" }, { IN_MODIFY, "write" }, { IN_DELETE, "remove" },
	{ IN_MOVED_FROM, "rename" },	       { IN_ATTRIB, "chmod" },
};

#define ALL_KINDS (IN_CREATE | IN_MOVE | IN_MODIFY | IN_DELETE | IN_ATTRIB)

static struct {
	int fd;
	const char *top;
	bool is_recursive;
	char **paths; /* By watch descriptor. */
	int count;
} watch;

static bool add_directory(const char *path)
{
	int number = inotify_add_watch(watch.fd, path, ALL_KINDS | IN_ONLYDIR);
	if (number < 0 && errno == ENOSPC)
		refuse(EINVAL, "cannot watch %s: the guest's limit of inotify watches is reached",
		       path);
	if (number < 0)
		return false;

	watch.paths = (char **)reallocate((void *)watch.paths,
					  (size_t)MAX(watch.count, number + 1) * sizeof(char *));
	while (watch.count <= number)
		watch.paths[watch.count++] = NULL;
	free(watch.paths[number]);
	watch.paths[number] = strdup(path);
	return true;
}

static void report(const char *kind, const char *path, bool exists)
{
	struct frame fields = { 0 };

	frame_add(&fields, "event", "%s", kind);
	frame_add(&fields, "name", "%s", path + strlen(watch.top) + !!watch.top[1]);
	if (exists)
		entry_add_fields(&fields, path);
	give_fields(HELPER_EVENT, &fields);
}

/* What a new directory got before it was watched is reported now. */
static void add_tree(const char *top, bool is_new)
{
	FTS *walk = fts_open((char *[]){ (char *)top, NULL },
			     FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);

	for (const FTSENT *each; walk && (each = fts_read(walk));) {
		if (each->fts_info == FTS_D)
			add_directory(each->fts_path);
		if (is_new && each->fts_level > 0 && each->fts_info != FTS_DP)
			report("create", each->fts_path, true);
		if (is_new && each->fts_info == FTS_F && each->fts_statp->st_size > 0)
			report("write", each->fts_path, true);
	}
	if (walk)
		fts_close(walk);
}

static void pass_on(const struct inotify_event *event)
{
	char path[PATH_MAX];

	if (event->mask & IN_Q_OVERFLOW)
		refuse(EBUSY, "%s changed too quickly, and events were lost", watch.top);
	if (!event->len || event->wd >= watch.count || !watch.paths[event->wd])
		return;
	const char *directory = watch.paths[event->wd];
	(void)snprintf(path, sizeof(path), "%s/%s", directory[1] ? directory : "", event->name);
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		if (event->mask & kinds[i].mask)
			report(kinds[i].name, path, !(event->mask & (IN_DELETE | IN_MOVED_FROM)));
	if (watch.is_recursive && event->mask & IN_ISDIR && event->mask & (IN_CREATE | IN_MOVED_TO))
		add_tree(path, event->mask & IN_CREATE);
}

static void drain(void)
{
	_Alignas(struct inotify_event) char events[16 * KIB];

	for (ssize_t size; (size = read(watch.fd, events, sizeof(events))) > 0;)
		for (const char *next = events; next < events + size;) {
			const struct inotify_event *event = (const void *)next;
			pass_on(event);
			next += sizeof(*event) + event->len;
		}
}

void verb_watch(const struct frame *request)
{
	watch.top = path_of(request, "path");
	watch.is_recursive = request_flag(request, "recursive");
	watch.fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	if (watch.fd < 0 || !add_directory(watch.top))
		refuse_errno("cannot watch %s", watch.top);
	if (watch.is_recursive)
		add_tree(watch.top, false);
	give(HELPER_READY, NULL, 0);

	struct pollfd fds[] = { { STDIN_FILENO, POLLIN }, { watch.fd, POLLIN } };
	for (char byte; poll(fds, ARRAY_SIZE(fds), -1) > 0;) {
		drain();
		if (!fds[0].revents)
			continue;
		if (read(STDIN_FILENO, &byte, 1) <= 0)
			return;
		give(HELPER_READY, NULL, 0);
	}
}
