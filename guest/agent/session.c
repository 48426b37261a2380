#include "session.h"

#include <string.h>

#include "base/util.h"
#include "exec.h"
#include "support.h"

#define MAX_SESSIONS 64
#define NAME_SIZE 64

struct session {
	char name[NAME_SIZE];
	struct keeper keeper;
	struct exec *exec; /* NULL once it has ended. */
	struct agent_exit ending;
	TAILQ_ENTRY(session) link;
};

static TAILQ_HEAD(, session) sessions = TAILQ_HEAD_INITIALIZER(sessions);
static unsigned int session_count;

static struct session *find(const char *name)
{
	struct session *session;
	TAILQ_FOREACH (session, &sessions, link)
		if (strcmp(session->name, name) == 0)
			return session;
	return NULL;
}

static void session_free(struct session *session)
{
	TAILQ_REMOVE(&sessions, session, link);
	session_count--;
	buffer_free(&session->keeper.backlog.frames);
	free(session);
}

static void on_end(void *owner, const struct agent_exit *untold)
{
	struct session *session = owner;

	if (untold) {
		session->exec = NULL;
		session->ending = *untold;
	} else {
		session_free(session);
	}
}

static int check_new(const char *name, struct error *err)
{
	const struct session *holder = find(name);

	if (!name[0] || strlen(name) >= NAME_SIZE)
		return error_set(err, EINVAL, "a session's name has 1 to %d bytes", NAME_SIZE - 1);
	if (holder && holder->exec)
		return error_set(err, EEXIST,
				 "the session name %s is taken: attach to it, or choose another",
				 name);
	if (holder)
		return error_set(
			err, EEXIST,
			"the session name %s is taken by one that has ended with status %u: "
			"attach to it, which gives its last output and frees the name",
			name, holder->ending.status);
	if (session_count == MAX_SESSIONS)
		return error_set(err, EMFILE,
				 "it has %d sessions, which is the limit: end one with "
				 "`vmctl attach --signal KILL`",
				 MAX_SESSIONS);
	return 0;
}

void session_handle(struct connection *connection, const struct frame *request)
{
	struct error err;
	const char *name = request_text(request, "session");
	if (check_new(name, &err) < 0) {
		connection_fail(connection, STATUS_REFUSED, err.message);
		return;
	}

	struct session *session = allocate(sizeof(*session));
	memcpy(session->name, name, strlen(name) + 1);
	session->keeper = (struct keeper){ .on_end = on_end, .owner = session };
	TAILQ_INSERT_TAIL(&sessions, session, link);
	session_count++;

	session->exec = exec_start(connection, request, &session->keeper);
	if (!session->exec)
		session_free(session);
}

static void refuse_unknown(struct connection *connection, const char *name)
{
	char text[(MAX_SESSIONS + 2) * (NAME_SIZE + 2)];
	char *end = text +
		    snprintf(text, sizeof(text), "no such session: %.*s; it has", NAME_SIZE, name);

	const struct session *session;
	TAILQ_FOREACH (session, &sessions, link)
		end = stpcpy(stpcpy(end, session == TAILQ_FIRST(&sessions) ? " " : ", "),
			     session->name);
	if (session_count == 0)
		stpcpy(end, " none, and `vmctl exec --session NAME` starts one");
	connection_fail(connection, STATUS_REFUSED, text);
}

static void greet(struct session *session, struct connection *client)
{
	struct agent_attached attached = {
		.dropped = session->keeper.backlog.dropped,
		.flags = session->exec ? exec_streams(session->exec) : 0,
	};
	connection_send(client, AGENT_OK, &attached, sizeof(attached));
	backlog_replay(&session->keeper.backlog, client);
}

void attach_handle(struct connection *connection, const struct frame *request)
{
	const char *name = request_text(request, "session");
	struct session *session = find(name);
	struct winsize size;
	struct error err;

	if (!session) {
		refuse_unknown(connection, name);
	} else if (request_window(request, &size, &err) < 0) {
		connection_fail(connection, STATUS_REFUSED, err.message);
	} else if (!session->exec) {
		greet(session, connection);
		connection_send(connection, AGENT_EXIT, &session->ending, sizeof(session->ending));
		connection_linger(connection);
		session_free(session);
	} else if (!exec_has_started(session->exec)) {
		connection_fail(connection, STATUS_REFUSED,
				"the session is still starting: attach once its exec has answered");
	} else {
		greet(session, connection);
		exec_attach(session->exec, connection, &size);
	}
}
