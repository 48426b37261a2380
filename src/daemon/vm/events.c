#include "daemon/vm/events.h"

#include <fcntl.h>

#include "base/io.h"

#define FILE_EVENTS "events"
#define KEPT 8192
#define MOST_IN_A_REPLY 1024
#define BEGINNING 1
#define NS_PER_US 1000

/* As it is in the file, which is a ring of these. */
struct event {
	uint64_t cursor; /* Its time in microseconds, so that none is used twice after a crash. */
	uint64_t previous;
	int32_t exit_code; /* Or -1. */
	char type[12];
	char vm[16], parent[16];
	char name[NAME_SIZE], snapshot[NAME_SIZE];
};

static struct event ring[KEPT];
static struct {
	pthread_mutex_t lock;
	int file;
	size_t next, count;
	uint64_t last;
	struct waiters waiters;
} events = { PTHREAD_MUTEX_INITIALIZER, .last = BEGINNING };

/* `age` is 1 for the newest. */
static const struct event *event_of_age(size_t age)
{
	return &ring[(events.next + KEPT - age) % KEPT];
}

int events_open(const struct store *store, struct error *err)
{
	events.file =
		openat(store->root, FILE_EVENTS, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	ssize_t size = pread(events.file, ring, sizeof(ring), 0);
	/* A full store must still have a daemon. Its events then last only as long as that. */
	if (size < 0 && faccessat(store->root, FILE_EVENTS, F_OK, 0) == 0)
		return error_errno(err, "reading %s/" FILE_EVENTS, store->path);

	uint64_t plausible = clock_ns(CLOCK_REALTIME) / NS_PER_US * 2;
	for (size_t i = 0; i < (size_t)MAX(size, 0) / sizeof(struct event); i++)
		if (ring[i].cursor > events.last && ring[i].cursor < plausible) {
			events.last = ring[i].cursor;
			events.next = (i + 1) % KEPT;
		}

	/* Back as far as the chain is whole: a power cut may have lost any part of the file. */
	for (uint64_t cursor = events.last; events.count < KEPT; events.count++) {
		const struct event *event = event_of_age(events.count + 1);
		if (event->cursor != cursor || event->previous >= cursor)
			break;
		cursor = event->previous;
	}
	return 0;
}

/* The file's text is not trusted to end. */
static json_t *field_text(const char *field, size_t size)
{
	char text[NAME_SIZE + 1];
	(void)snprintf(text, sizeof(text), "%.*s", (int)size, field);
	return text[0] ? json_printable(text) : json_null();
}

#define FIELD(name) #name, field_text(event->name, sizeof(event->name))

static json_t *describe(const struct event *event)
{
	return json_pack("{sI so so so so so so so?}", "cursor", (json_int_t)event->cursor, "time",
			 json_timestamp(event->cursor * NS_PER_US), FIELD(type), FIELD(vm),
			 FIELD(name), FIELD(parent), FIELD(snapshot), "exit_code",
			 event->exit_code >= 0 ? json_integer(event->exit_code) : NULL);
}

void events_add(const struct vm *vm, const char *type, const char *snapshot, int exit_code)
{
	struct event event = { .exit_code = exit_code };
	copy_text(event.type, type);
	copy_text(event.vm, vm->id);
	copy_text(event.name, vm->name);
	copy_text(event.parent, vm->parent);
	copy_text(event.snapshot, snapshot ? snapshot : "");

	pthread_mutex_lock(&events.lock);
	event.previous = events.last;
	event.cursor = events.last = MAX(events.last + 1, clock_ns(CLOCK_REALTIME) / NS_PER_US);
	size_t slot = events.next;
	ring[slot] = event;
	events.next = (slot + 1) % KEPT;
	events.count = MIN(events.count + 1, KEPT);
	waiters_wake(&events.waiters);
	pthread_mutex_unlock(&events.lock);

	(void)pwrite_full(events.file, &event, sizeof(event), slot * sizeof(event));
	if (host.is_verbose)
		daemon_log_fields("info", json_pack("{ss ss ss}", "message", type, "vm", vm->id,
						    "name", vm->name));
}

/* Under the lock. Moves *cursor to the last that it returns. */
static json_t *collect(uint64_t *cursor)
{
	json_t *list = json_array();
	size_t age = 0;
	while (age < events.count && event_of_age(age + 1)->cursor > *cursor)
		age++;

	uint64_t before = age ? event_of_age(age)->previous : events.last;
	if (*cursor < before) {
		json_array_append_new(
			list, describe(&(struct event){ before, .exit_code = -1, .type = "lost" }));
		*cursor = before;
	}
	for (; age > 0 && json_array_size(list) < MOST_IN_A_REPLY; age--) {
		json_array_append_new(list, describe(event_of_age(age)));
		*cursor = event_of_age(age)->cursor;
	}
	return list;
}

json_t *events_after(uint64_t cursor, struct wait wait)
{
	struct error ignored; /* The client gets what there is. */

	hold(&events.lock);
	cursor = cursor ?: events.last;
	if (cursor >= events.last && wait.deadline > now_ns())
		waiters_wait(&events.waiters, &events.lock, wait, &ignored);
	json_t *list = collect(&cursor);
	return json_pack("{so sI}", "events", list, "cursor", (json_int_t)cursor);
}
