#include "folder/notices.h"

#include <fcntl.h>
#include <search.h>
#include <sys/inotify.h>
#include <sys/socket.h>

#include "base/util.h"

/* The user's other programs need watches too. A guest polls the directories beyond these. */
#define MAX_WATCHES 65536
#define ADDED (IN_CREATE | IN_MOVED_TO)
#define REMOVED (IN_DELETE | IN_MOVED_FROM)
#define EVENTS (ADDED | REMOVED | IN_MODIFY | IN_ATTRIB | IN_EXCL_UNLINK)

struct watch {
	int number;
	uint64_t node;
};

static struct {
	int socket, inotify;
	bool is_alone;
	void *watches; /* A tsearch(3) tree. */
	size_t count;
} notices;

void notices_init(int socket, bool is_alone)
{
	notices.socket = socket;
	notices.is_alone = is_alone;
	notices.inotify = is_alone ? -1 : inotify_init1(IN_NONBLOCK);
}

int notices_fd(void)
{
	return notices.inotify;
}

void message_send(struct folder_message *message, const void *data)
{
	struct timespec now;
	struct iovec parts[] = { { message, sizeof(*message) }, { (void *)data, message->size } };

	clock_gettime(CLOCK_REALTIME, &now);
	message->now = (struct folder_time){ now.tv_sec, now.tv_nsec };
	sendmsg(notices.socket, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = 2 },
		MSG_NOSIGNAL);
}

/* Where one file is shared, whatever happens to its name changes the guest's top. */
static void notify(uint32_t kind, uint64_t node, const char *name, bool is_directory)
{
	const char *entry = places_entry();
	if (starts_with(name, FOLDER_OPEN_PREFIX) || (entry && strcmp(name, entry) != 0))
		return;

	struct folder_message message = {
		.kind = entry ? FOLDER_CHANGED : kind,
		.size = entry ? 0 : (uint32_t)strlen(name),
		.flags = is_directory ? FOLDER_IS_DIRECTORY : 0,
		.value = node,
	};
	message_send(&message, name);
}

static int compare(const void *left, const void *right)
{
	return ((const struct watch *)left)->number - ((const struct watch *)right)->number;
}

static struct watch *find_watch(int number)
{
	struct watch **found = tfind(&(struct watch){ number }, &notices.watches, compare);
	return found ? *found : NULL;
}

static bool ends_with_name(const char *path, const char *name)
{
	const char *slash = strrchr(path, '/');
	return strcmp(slash ? slash + 1 : path, name) == 0;
}

static bool is_echo(const struct request *own, const char *name)
{
	return own && (!name[0] || places_entry() || ends_with_name(own->path, name) ||
		       (own->head.op == FOLDER_RENAME && ends_with_name(own->data, name)));
}

static void pass_on(const struct inotify_event *event, const struct request *own)
{
	struct watch *watch = find_watch(event->wd);
	const char *name = event->len ? event->name : "";
	uint32_t kind = event->mask & ADDED	? FOLDER_ADDED
			: event->mask & REMOVED ? FOLDER_REMOVED
						: FOLDER_CHANGED;

	if (event->mask & IN_Q_OVERFLOW) {
		message_send(&(struct folder_message){ .kind = FOLDER_OVERFLOW }, NULL);
	} else if (watch && event->mask & IN_IGNORED) {
		tdelete(watch, &notices.watches, compare);
		free(watch);
		notices.count--;
	} else if (watch && !is_echo(own, name)) {
		notify(kind, watch->node, name, event->mask & IN_ISDIR);
	}
}

void notices_send(const struct request *own)
{
	_Alignas(struct inotify_event) char events[16 * KIB];
	ssize_t size = notices.inotify < 0 ? 0 : read(notices.inotify, events, sizeof(events));

	for (const char *at = events; at < events + MAX(size, 0);) {
		const struct inotify_event *event = (const void *)at;
		pass_on(event, own);
		at += sizeof(*event) + event->len;
	}
}

static bool add_watch(int dir, uint64_t node)
{
	if (notices.is_alone)
		return true;
	if (notices.count == MAX_WATCHES || fchdir(dir) < 0)
		return false;

	int number = inotify_add_watch(notices.inotify, ".", EVENTS);
	struct watch *watch = find_watch(number);
	if (number >= 0 && !watch && (watch = malloc(sizeof(*watch)))) {
		watch->number = number;
		notices.count++;
		(void)tsearch(watch, &notices.watches, compare);
	}
	if (watch)
		watch->node = node;
	return watch;
}

static int open_watched(struct request *request)
{
	struct place top;
	if (!places_entry())
		return request_open_directory(request);
	return place_find(&top, ".", 0) ?: openat(top.fd, ".", O_RDONLY);
}

int serve_watch(struct request *request)
{
	auto_fd int dir = open_watched(request);
	if (dir >= 0 && add_watch(dir, request->head.node))
		request->reply.flags = FOLDER_IS_WATCHED;
	return serve_stat(request);
}

static bool is_after(struct timespec time, struct folder_time since)
{
	return time.tv_sec > since.seconds ||
	       (time.tv_sec == since.seconds && time.tv_nsec > since.nanoseconds);
}

int serve_rewatch(struct request *request)
{
	uint64_t node = request->head.node;
	int dir = open_watched(request);
	auto_dir DIR *listing = fdopendir(dir);

	if (!listing || !add_watch(dir, node))
		message_send(&(struct folder_message){ .kind = FOLDER_UNWATCHED, .value = node },
			     NULL);
	for (const struct dirent *entry; listing && (entry = readdir(listing));) {
		struct stat status;
		if (place_stat((struct place){ dir, entry->d_name }, 0, &status) == 0 &&
		    !S_ISDIR(status.st_mode) && is_after(status.st_mtim, request->head.mtime))
			notify(FOLDER_CHANGED, node, entry->d_name, false);
	}
	return 0;
}
