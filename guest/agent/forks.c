#include "forks.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/util.h"
#include "fork_command.h"
#include "log.h"
#include "shutdown.h"
#include "support.h"
#include "wire/helper_protocol.h"

#define MAX_CALLERS 256
#define HOST_WAIT_MS 60000

struct caller {
	struct connection *connection;
	uint32_t count; /* 0 until it has asked. */
	TAILQ_ENTRY(caller) link;
};

static void on_host_missing(void *unused);

static struct {
	bool allowed;
	struct connection *host;
	struct timer host_wait;
	enum {
		IDLE,
		WANTED, /* The host has been asked. */
		BEGUN,	/* The host holds the VM, so the next clone is a child of this fork. */
		BORN,	/* This is such a child, and its siblings may not all be there yet. */
	} phase;
	uint32_t index;
	struct caller *served; /* While BEGUN or BORN, unless it has gone. */
	TAILQ_HEAD(, caller) callers;
	unsigned int caller_count;
} forks = {
	.host_wait = { .handler = on_host_missing },
	.callers = TAILQ_HEAD_INITIALIZER(forks.callers),
};

static void forget(void *owner)
{
	struct caller *caller = owner;

	if (forks.served == caller)
		forks.served = NULL;
	TAILQ_REMOVE(&forks.callers, caller, link);
	forks.caller_count--;
	free(caller);
}

/* With the `refusal`, or if that is NULL with the index. */
static void answer(struct caller *caller, const char *refusal, uint32_t index)
{
	struct connection *connection = caller->connection;

	forget(caller);
	if (refusal)
		connection_fail(connection, STATUS_REFUSED, refusal);
	else
		connection_finish(connection, AGENT_OK, &index, sizeof(index));
}

static void end_fork(const char *refusal, uint32_t index)
{
	if (forks.served)
		answer(forks.served, refusal, index);
	forks.phase = IDLE;
}

static struct caller *next_caller(void)
{
	struct caller *caller;
	TAILQ_FOREACH (caller, &forks.callers, link)
		if (caller->count > 0 && caller != forks.served)
			return caller;
	return NULL;
}

static void refuse_waiting(const char *refusal)
{
	for (struct caller *caller; (caller = next_caller());)
		answer(caller, refusal, 0);
}

static void on_host_missing(void *unused)
{
	(void)unused;
	refuse_waiting("the host's daemon is not running: start it with `vmctl daemon start`");
}

static void advance(void)
{
	if (forks.phase == BORN && (forks.host || !forks.allowed))
		end_fork(NULL, forks.index);
	if (!forks.allowed)
		refuse_waiting(
			"this VM may not fork itself: run it with `vmctl run --allow-fork N`");

	if (forks.host || !next_caller())
		timer_stop(&forks.host_wait);
	else
		timer_start(&forks.host_wait, HOST_WAIT_MS);

	if (forks.host && forks.phase == IDLE && next_caller()) {
		forks.phase = WANTED;
		connection_send(forks.host, AGENT_FORK_WANTED, NULL, 0);
	}
}

static void begin_fork(void)
{
	if (shutdown_begun())
		refuse_waiting("the VM is shutting down");
	forks.served = next_caller();
	forks.phase = forks.served ? BEGUN : IDLE;

	uint32_t count = forks.served ? forks.served->count : 0;
	connection_send(forks.host, AGENT_OK, &count, sizeof(count));
}

static void on_host_frame(void *unused, const struct frame *frame)
{
	(void)unused;

	if (frame->type == AGENT_FORK_BEGIN && forks.phase == WANTED) {
		begin_fork();
	} else if (frame->type == AGENT_FORK_END && forks.phase == BEGUN) {
		connection_send(forks.host, AGENT_OK, NULL, 0);
		end_fork(frame->size > 0 ? frame->payload : NULL, 0);
	}
	advance();
}

static void on_host_close(void *unused)
{
	(void)unused;

	forks.host = NULL;
	if (forks.phase != BORN)
		end_fork("the host's daemon went away during the fork: `vmctl tree` shows whether "
			 "the children were made",
			 0);
	advance();
}

void forks_handle(struct connection *connection, const struct frame *request)
{
	(void)request;

	forks.allowed = true;
	if (forks.host)
		connection_close(forks.host);
	forks.host = connection;
	connection->on_frame = on_host_frame;
	connection->on_close = on_host_close;
	connection_send(connection, AGENT_OK, NULL, 0);
	advance();
}

void forks_take_identity(const struct frame *request)
{
	bool allowed = frame_next(request, "allow_fork", NULL) ? request_flag(request, "allow_fork")
							       : forks.allowed;
	/* Most clones stop here, having written to no page. */
	if (!allowed && !forks.allowed)
		return;
	forks.allowed = allowed;

	uint64_t index;
	if (forks.phase == BEGUN && request_flag(request, "asked") &&
	    parse_number(request_text(request, "index"), UINT32_MAX, &index)) {
		forks.phase = BORN;
		forks.index = (uint32_t)index;
	}
	if (!forks.host)
		advance();
}

static void on_caller_frame(void *owner, const struct frame *frame)
{
	struct caller *caller = owner;

	if (caller->count == 0 && frame->type == AGENT_FORK_WANTED &&
	    frame->size == sizeof(caller->count))
		memcpy(&caller->count, frame->payload, sizeof(caller->count));
	advance();
}

static void on_caller(struct connection *connection)
{
	if (forks.caller_count == MAX_CALLERS) {
		connection_fail(connection, STATUS_REFUSED,
				"too many processes are waiting to fork this VM: try again later");
		return;
	}

	struct caller *caller = allocate(sizeof(*caller));
	caller->connection = connection;
	TAILQ_INSERT_TAIL(&forks.callers, caller, link);
	forks.caller_count++;
	connection->on_frame = on_caller_frame;
	connection->on_close = forget;
	connection->owner = caller;
}

/* A mount, because a copy would cost every guest a megabyte. */
static int install_command(int program)
{
	if (ensure_directory(COMMAND_DIR, 0755) < 0 ||
	    mknod(COMMAND_DIR "/" FORK_COMMAND, S_IFREG, 0) < 0 ||
	    symlink(COMMAND_DIR "/" FORK_COMMAND, AGENT_CONNECT_COMMAND) < 0 ||
	    symlink(COMMAND_DIR "/" FORK_COMMAND, HELPER_COMMAND) < 0)
		return -1;
	return move_mount(program, "", AT_FDCWD, COMMAND_DIR "/" FORK_COMMAND,
			  MOVE_MOUNT_F_EMPTY_PATH);
}

static int listen_for_callers(void)
{
	static struct listener listener;

	auto_fd int dir = open(RUN_DIR, O_PATH | O_DIRECTORY | O_CLOEXEC);
	auto_fd int fd = dir < 0 ? -1 : unix_listen(dir, FORK_SOCKET, SOCK_STREAM);
	if (fd < 0 || fchmodat(dir, FORK_SOCKET, 0666, 0) < 0 || fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
		return -1;
	listener_start(&listener, take_fd(&fd), on_caller);
	return 0;
}

/* A guest whose kernel cannot do this is still good for everything else. */
void forks_install(int program)
{
	if (install_command(program) < 0 || listen_for_callers() < 0)
		log_line("the " FORK_COMMAND " command is not available: %s", strerror(errno));
}
