/* A subscription is one call of `events` after another, each from where the last one ended. */
#include "lib/events.h"

#include "base/io.h"
#include "base/util.h"
#include "lib/request.h"
#include "lib/result.h"
#include "lib/store.h"

#define WAIT_MS (3600 * 1000)
#define RETRY_NS (250 * NS_PER_MS)

struct vmfork_events {
	struct vmfork_store *store; /* NULL once that is closed. */
	LIST_ENTRY(vmfork_events) link;
	json_int_t cursor;
	json_t *unread;
	struct vmfork_request *request; /* If NULL, the next begins at `retry_at`. */
	uint64_t retry_at;
};

static int take_reply(struct vmfork_events *events, struct vmfork_result *result,
		      struct vmfork_error **error)
{
	json_t *list;
	int status = json_unpack(result_object(result), "{so sI}", "events", &list, "cursor",
				 &events->cursor);
	if (status == 0)
		status = json_array_extend(events->unread, list);
	vmfork_result_free(result);
	return status < 0 ? error_raise(error, EPROTO, "vmforkd's answer has no events") : 0;
}

static int find_present(struct vmfork_events *events, struct vmfork_error **error)
{
	struct vmfork_result *result;
	int status = request_call(events->store, "events", NULL, &result, error);
	return status < 0 ? status : take_reply(events, result, error);
}

int vmfork_events_open(struct vmfork_store *store, const struct vmfork_events_options *options,
		       struct vmfork_events **events, struct vmfork_error **error)
{
	struct error err;
	struct vmfork_events_options ours;
	if (options_import(&ours, sizeof(ours), options, 0, &err) < 0)
		return error_export(&err, error);

	struct vmfork_events *opened = malloc(sizeof(*opened));
	if (!opened)
		return error_raise(error, ENOMEM, "out of memory");
	*opened = (struct vmfork_events){ store, .cursor = (json_int_t)ours.cursor, json_array() };
	LIST_INSERT_HEAD(&store->subscriptions, opened, link);

	int status = ours.cursor ? 0 : find_present(opened, error);
	if (status < 0)
		vmfork_events_close(opened);
	else
		*events = opened;
	return status;
}

void vmfork_events_close(struct vmfork_events *events)
{
	if (!events)
		return;
	if (events->store)
		LIST_REMOVE(events, link);
	vmfork_request_free(events->request);
	json_decref(events->unread);
	free(events);
}

void events_orphan(struct vmfork_store *store)
{
	struct vmfork_events *events;
	LIST_FOREACH (events, &store->subscriptions, link)
		events->store = NULL;
}

uint64_t events_deadline(const struct vmfork_store *store)
{
	uint64_t deadline = VMFORK_NO_DEADLINE;
	const struct vmfork_events *events;

	LIST_FOREACH (events, &store->subscriptions, link) {
		if (json_array_size(events->unread) > 0 ||
		    (events->request && vmfork_request_done(events->request)))
			return 0;
		if (!events->request)
			deadline = MIN(deadline, events->retry_at);
	}
	return deadline;
}

/* Passes on a failure, unless it only means that the daemon is away. */
static int bear(struct vmfork_events *events, int status, struct vmfork_error *cause,
		struct vmfork_error **error)
{
	bool is_away = status == -ECONNREFUSED || status == -ECONNRESET || status == -EAGAIN;
	events->retry_at = now_ns() + RETRY_NS;
	if (!is_away && error)
		*error = take_ptr(cause);
	vmfork_error_free(cause);
	return is_away ? 0 : status;
}

static int refill(struct vmfork_events *events, struct vmfork_error **error)
{
	struct vmfork_error *cause = NULL;
	struct vmfork_result *result;

	if (events->request && vmfork_request_done(events->request)) {
		int status = vmfork_request_wait(events->request, &result, &cause);
		vmfork_request_free(take_ptr(events->request));
		return status < 0 ? bear(events, status, cause, error)
				  : take_reply(events, result, error);
	}
	if (events->request || now_ns() < events->retry_at)
		return 0;

	auto_json json_t *params =
		json_pack("{sI si}", "cursor", events->cursor, "timeout_ms", WAIT_MS);
	int status = request_begin_in_background(events->store, "events", params, &events->request,
						 &cause);
	return status < 0 ? bear(events, status, cause, error) : 0;
}

int vmfork_events_next(struct vmfork_events *events, struct vmfork_result **event,
		       struct vmfork_error **error)
{
	struct error err;
	if (!events->store)
		return error_raise(error, ECANCELED, "the store has been closed");
	int status = json_array_size(events->unread) > 0 ? 0 : refill(events, error);
	if (status < 0 || json_array_size(events->unread) == 0)
		return status;

	if (result_make(json_array_get(events->unread, 0), -1, event, &err) < 0)
		return error_export(&err, error);
	json_array_remove(events->unread, 0);
	return 1;
}

int vmfork_events_wait(struct vmfork_events *events, struct vmfork_result **event,
		       struct vmfork_error **error)
{
	for (;;) {
		int status = vmfork_events_next(events, event, error);
		if (status != 0)
			return MIN(status, 0);
		status = request_await_step(
			events->store, events->request ? NO_DEADLINE : events->retry_at, error);
		if (status < 0)
			return status;
	}
}
