#include "copy.h"

#include <linux/securebits.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>

#include "base/util.h"
#include "child.h"
#include "support.h"
#include "user.h"
#include "wire/file_tree.h"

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

static int make_parents(const char *path, struct error *err)
{
	const char *slash = strrchr(path, '/');
	auto_free char *parent = slash ? strndup(path, (size_t)(slash - path)) : NULL;
	if (parent && parent[0] && ensure_directories(parent) < 0)
		return error_errno(err, "cannot create %s", parent);
	return 0;
}

/* What is made from here on is the user's, and is still made with root's rights. */
static int act_for(const char *name, struct error *err)
{
	struct user user;
	if (user_resolve(name, &user, err) < 0)
		return error_result(err);
	if (prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP) < 0)
		return error_errno(err, "cannot copy for user %u", user.uid);
	setfsgid(user.gid);
	setfsuid(user.uid);
	return 0;
}

static int prepare_destination(const struct frame *request, struct error *err)
{
	const char *path = request_text(request, "path"), *user = frame_next(request, "user", NULL);

	if ((request_flag(request, "parents") && make_parents(path, err) < 0) ||
	    (user && act_for(user, err) < 0))
		return error_result(err);
	return request_flag(request, "own_parents") ? make_parents(path, err) : 0;
}

static int refuse(int socket, const struct error *cause)
{
	struct error ignored;
	struct {
		uint32_t status;
		char message[sizeof(cause->message)];
	} refusal = { STATUS_REFUSED };

	char *end = stpcpy(refusal.message, cause->message);
	frame_send(socket, AGENT_ERROR, &refusal, (size_t)(end - (char *)&refusal), &ignored);
	return error_result(cause);
}

/* The host learns of a failure from the copy itself. */
static int run_copy(int socket, const struct frame *request)
{
	const char *path = request_text(request, "path");
	struct error err;

	child_leave_agent(socket);
	if (prepare_destination(request, &err) < 0)
		return refuse(socket, &err);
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
