#include "copy.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/file_tree.h"
#include "child.h"
#include "support.h"

/* The agent keeps the connection, unwatched, so that a clone can cut the copy short. */
struct copy {
	struct child child;
	struct connection *connection;
};

static void on_connection_close(void *owner)
{
	struct copy *copy = owner;
	copy->connection = NULL;
}

static void on_child_exit(void *owner, unsigned int status)
{
	struct copy *copy = owner;
	(void)status;

	if (copy->connection)
		connection_close(copy->connection);
	free(copy);
}

/* The host learns of a failure from the copy itself. */
static int run_copy(int socket, const struct frame *request)
{
	const char *path = request_text(request, "path");
	struct error err;

	child_leave_agent(socket);
	if (frame_send(socket, AGENT_OK, NULL, 0, &err) < 0)
		return error_result(&err);
	if (request->type == AGENT_PUT)
		return file_tree_receive(socket, path, NULL, &err);
	return file_tree_send(socket, path, &err);
}

void copy_handle(struct connection *connection, const struct frame *request)
{
	struct copy *copy = allocate(sizeof(*copy));
	*copy = (struct copy){ { on_child_exit, copy }, connection };

	pid_t pid = child_fork(&copy->child, -1);
	if (pid == 0)
		_exit(run_copy(connection->watch.fd, request) < 0);
	if (pid < 0) {
		struct error err;
		error_format_errno(&err, "cannot create a process in the guest");
		connection_fail(connection, STATUS_REFUSED, err.message);
		free(copy);
		return;
	}

	watch_set(&connection->watch, 0);
	connection->on_close = on_connection_close;
	connection->owner = copy;
}
