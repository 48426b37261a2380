#include "cloned.h"

#include "base/util.h"
#include "forks.h"
#include "hooks.h"
#include "identity.h"
#include "support.h"
#include "survey.h"

/* The request that the hooks are running for. */
static struct connection *waiting;

static void on_close(void *owner)
{
	if (waiting == owner)
		waiting = NULL;
}

static void on_hooks_done(void)
{
	if (waiting)
		connection_succeed(take_ptr(waiting));
}

void cloned_handle(struct connection *connection, const struct frame *request)
{
	/* The identity first, so that a command which reads end of file can find out why. */
	struct error err;
	uint64_t before_ns = clock_ns(CLOCK_REALTIME_COARSE), after_ns = 0;
	int result =
		request_number(request, "time_ns", &after_ns, &err) ?: identity_take(request, &err);
	survey_note_fork(before_ns, after_ns);
	forks_take_identity(request);
	connections_close_before(connection);
	if (result < 0) {
		connection_fail(connection, STATUS_REFUSED, err.message);
		return;
	}

	waiting = connection;
	connection->on_close = on_close;
	connection->owner = connection;
	hooks_run(request, on_hooks_done);
	if (waiting)
		connection_send(waiting, AGENT_RUNNING_HOOKS, NULL, 0);
}

void woken_handle(struct connection *connection, const struct frame *request)
{
	struct error err;
	int result = identity_set_clock(request, &err);
	connections_close_before(connection);
	if (result < 0)
		connection_fail(connection, STATUS_REFUSED, err.message);
	else
		connection_succeed(connection);
}
