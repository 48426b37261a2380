#include "daemon/vm/events.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "base/io.h"
#include "daemon/api/call.h"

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

struct waiter {
	int fd;
	LIST_ENTRY(waiter) link;
};

static struct event ring[KEPT];
static struct {
	pthread_mutex_t lock;
	int file;
	size_t next, count;
	uint64_t last;
	LIST_HEAD(, waiter) waiters;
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

	/* Back as far as the chain is whole, since a power cut may have lost any part of the file.
	 */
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

static void add(const struct vm *vm, const char *type, const char *snapshot, int exit_code)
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
	const struct waiter *waiter;
	LIST_FOREACH (waiter, &events.waiters, link)
		eventfd_write(waiter->fd, 1);
	pthread_mutex_unlock(&events.lock);

	(void)pwrite_full(events.file, &event, sizeof(event), slot * sizeof(event));
	if (vm->daemon->is_verbose)
		daemon_log_fields("info", json_pack("{ss ss ss}", "message", type, "vm", vm->id,
						    "name", vm->name));
}

void events_add(const struct vm *vm, const char *type, const char *snapshot)
{
	add(vm, type, snapshot, -1);
}

void events_note_state(struct vm *vm)
{
	pthread_mutex_lock(&vm->daemon->lock);
	const char *state = vm_state_name(vm->run.state);
	bool is_news = vm->listed && !vm->is_doomed && vm->announced != state;
	if (is_news)
		vm->announced = state;
	pthread_mutex_unlock(&vm->daemon->lock);
	if (is_news)
		add(vm, state, NULL, vm_has_ended(vm) ? vm->run.exit_code : -1);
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

/* Under the lock, which it gives up meanwhile. */
static void await_event(struct waiter *waiter, int client, uint64_t timeout_ms)
{
	struct pollfd fds[] = { { waiter->fd, POLLIN }, { client } };
	struct timespec timeout = { (time_t)(timeout_ms / 1000),
				    (long)(timeout_ms % 1000 * NS_PER_MS) };

	LIST_INSERT_HEAD(&events.waiters, waiter, link);
	pthread_mutex_unlock(&events.lock);
	ppoll(fds, ARRAY_SIZE(fds), &timeout, NULL);
	pthread_mutex_lock(&events.lock);
	LIST_REMOVE(waiter, link);
}

int method_events(struct call *call, struct error *err)
{
	uint64_t timeout_ms = param_number(call, "timeout_ms", 0);
	auto_fd int wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (wake < 0)
		return error_errno(err, "waiting for events");

	pthread_mutex_lock(&events.lock);
	uint64_t cursor = param_number(call, "cursor", events.last);
	if (cursor >= events.last && timeout_ms > 0)
		await_event(&(struct waiter){ wake }, call->socket, timeout_ms);
	json_t *list = collect(&cursor);
	pthread_mutex_unlock(&events.lock);

	call->result = json_pack("{so sI}", "events", list, "cursor", (json_int_t)cursor);
	return 0;
}
