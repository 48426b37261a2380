#include "errand.h"

#include "base/util.h"
#include "child.h"
#include "support.h"

/* The agent keeps the connection, unwatched, so that a clone can cut the errand short. */
struct errand {
	struct child child;
	struct connection *connection;
};

static void on_connection_close(void *owner)
{
	struct errand *errand = owner;
	errand->connection = NULL;
}

static void on_child_exit(void *owner, unsigned int status)
{
	struct errand *errand = owner;
	(void)status;

	if (errand->connection)
		connection_close(errand->connection);
	free(errand);
}

static _Noreturn void run_in_child(int socket, const struct frame *request, errand_fn *run)
{
	struct error err;
	struct {
		uint32_t status;
		char message[sizeof(err.message)];
	} refusal = { STATUS_REFUSED };

	child_leave_agent(socket);
	if (run(socket, request, &err) == 0)
		_exit(EXIT_SUCCESS);
	char *end = stpcpy(refusal.message, err.message);
	frame_send(socket, AGENT_ERROR, &refusal, (size_t)(end - (char *)&refusal), &err);
	_exit(EXIT_FAILURE);
}

void errand_start(struct connection *connection, const struct frame *request, errand_fn *run)
{
	struct errand *errand = allocate(sizeof(*errand));
	*errand = (struct errand){ { on_child_exit, errand }, connection };

	pid_t pid = child_fork(&errand->child, -1);
	if (pid == 0)
		run_in_child(connection->watch.fd, request, run);
	if (pid < 0) {
		struct error err;
		error_format_errno(&err, "cannot create a process in the guest");
		connection_fail(connection, STATUS_REFUSED, err.message);
		free(errand);
		return;
	}

	watch_set(&connection->watch, 0);
	connection->on_close = on_connection_close;
	connection->owner = errand;
}
