#include "exec.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <termios.h>

#include "base/util.h"
#include "cgroup.h"
#include "command.h"
#include "input.h"
#include "output.h"
#include "reader.h"
#include "support.h"

#define DEFAULT_ROWS 24
#define DEFAULT_COLUMNS 80
#define MAX_IDLE_CHECK_MS 50

struct exec {
	struct command command;
	struct connection *client; /* NULL once it has gone. */
	struct input input;
	struct output *outputs[2];
	/* Of a terminal. The slave is held so that a command may close and reopen its own. */
	int master, slave;
	bool main, detach, outlives;
	uint64_t stop_signal;
	struct keeper *keeper;	 /* Or NULL. */
	struct timer idle_check; /* Runs while the client waits to be detached. */
	unsigned int idle_check_ms;
	LIST_ENTRY(exec) link;
};

static LIST_HEAD(, exec) execs;
static bool have_main, main_is_delivered;
static int main_status = -1;

static int open_terminal(struct exec *exec, const struct frame *request, int stdio[3],
			 struct error *err)
{
	struct winsize size;
	if (request_window(request, &size, err) < 0)
		return error_result(err);
	size.ws_row = size.ws_row ? size.ws_row : DEFAULT_ROWS;
	size.ws_col = size.ws_col ? size.ws_col : DEFAULT_COLUMNS;

	const int flags = O_RDWR | O_NOCTTY | O_CLOEXEC;
	exec->master = open("/dev/ptmx", flags);
	if (exec->master >= 0 && unlockpt(exec->master) == 0)
		exec->slave = ioctl(exec->master, TIOCGPTPEER, flags);
	struct termios modes;
	if (exec->slave < 0 || tcgetattr(exec->slave, &modes) < 0)
		return error_errno(err, "cannot open a terminal in the guest");
	modes.c_iflag |= IUTF8;

	auto_fd int reader = fcntl(exec->master, F_DUPFD_CLOEXEC, 0);
	auto_fd int writer = fcntl(exec->master, F_DUPFD_CLOEXEC, 0);
	if (reader < 0 || writer < 0 || tcsetattr(exec->slave, TCSANOW, &modes) < 0 ||
	    ioctl(exec->master, TIOCSWINSZ, &size) < 0)
		return error_errno(err, "cannot set up a terminal in the guest");

	input_init(&exec->input, take_fd(&writer), true);
	exec->outputs[0] = output_new(take_fd(&reader), AGENT_STDOUT, exec->main);
	stdio[0] = stdio[1] = stdio[2] = exec->slave;
	return 0;
}

static int open_pipes(struct exec *exec, const struct frame *request, int stdio[3],
		      struct error *err)
{
	int ends[2];

	for (int i = 0; i < 2; i++) {
		if (pipe2(ends, O_CLOEXEC) < 0)
			return error_errno(err, "cannot create a pipe in the guest");
		exec->outputs[i] = output_new(ends[0], i ? AGENT_STDERR : AGENT_STDOUT, exec->main);
		stdio[STDOUT_FILENO + i] = ends[1];
	}

	if (request_flag(request, "stdin") && (exec->main || exec->keeper || !exec->detach)) {
		if (pipe2(ends, O_CLOEXEC) < 0)
			return error_errno(err, "cannot create a pipe in the guest");
		input_init(&exec->input, ends[1], false);
		stdio[STDIN_FILENO] = ends[0];
	}
	return 0;
}

static void route(struct exec *exec, struct connection *client)
{
	struct backlog *backlog = exec->keeper ? &exec->keeper->backlog : NULL;

	exec->client = client;
	timer_stop(&exec->idle_check);
	input_route(&exec->input, client);
	output_route(exec->outputs[0], client, backlog);
	output_route(exec->outputs[1], client, backlog);
}

/* The last of the output goes to the client on the way. */
static void exec_free(struct exec *exec)
{
	timer_stop(&exec->idle_check);
	close_fd(&exec->slave);
	output_finish(exec->outputs[0]);
	output_finish(exec->outputs[1]);
	input_free(&exec->input);
	close_fd(&exec->master);
	LIST_REMOVE(exec, link);
	free(exec);
}

static void on_start(void *owner)
{
	struct exec *exec = owner;

	if (exec->client && exec->detach)
		connection_succeed(take_ptr(exec->client));
	if (exec->client)
		connection_send(exec->client, AGENT_OK, NULL, 0);
	route(exec, exec->client);
}

static void on_main_delivered(void *unused)
{
	(void)unused;
	main_is_delivered = true;
}

static void on_end(void *owner)
{
	struct exec *exec = owner;
	struct connection *client = exec->client;
	struct keeper *keeper = exec->keeper;
	const struct command *command = &exec->command;

	if (command->failure[0]) {
		if (client)
			connection_fail(client, command->status, command->failure);
		if (exec->main)
			have_main = false;
		exec_free(exec);
		if (keeper)
			keeper->on_end(keeper->owner, NULL);
		return;
	}

	struct agent_exit ending = { command->status,
				     command->timed_out ? AGENT_EXIT_TIMED_OUT : 0 };
	bool was_main = exec->main;
	if (was_main)
		main_status = (int)command->status;
	exec_free(exec);
	if (keeper)
		keeper->on_end(keeper->owner, client ? NULL : &ending);

	if (client) {
		client->on_close = was_main ? on_main_delivered : NULL;
		client->owner = NULL;
		connection_send(client, AGENT_EXIT, &ending, sizeof(ending));
		connection_linger(client);
	} else if (was_main) {
		on_main_delivered(NULL);
	}
}

static void on_client_close(void *owner)
{
	struct exec *exec = owner;
	bool inherited = exec->client->state == CONNECTION_INHERITED;

	route(exec, NULL);
	if (exec->detach || exec->keeper)
		return;
	if (!inherited && !exec->main && !exec->outlives)
		command_kill(&exec->command);
	/* End of file would end a shell that is the main command, and the VM with it. */
	else if (!exec->main || exec->master < 0)
		input_end(&exec->input);
}

static void dismiss_client(struct exec *exec, uint32_t flags)
{
	struct connection *client = exec->client;

	route(exec, NULL);
	client->on_close = NULL;
	connection_send(client, AGENT_DETACHED, &flags, sizeof(flags));
	connection_linger(client);
}

/* A command that has no input left to wait for keeps its client until it ends. */
static void detach_if_idle(void *owner)
{
	struct exec *exec = owner;
	int input = exec->slave >= 0 ? exec->slave : exec->input.watch.fd;
	if (input < 0)
		return;

	if (exec->input.queue.size == 0 &&
	    reader_is_waiting(cgroup_fd(exec->command.cgroup), input)) {
		output_drain(exec->outputs[0]);
		output_drain(exec->outputs[1]);
		dismiss_client(exec, 0);
	} else {
		exec->idle_check_ms = MIN(2 * exec->idle_check_ms + 1, MAX_IDLE_CHECK_MS);
		timer_start(&exec->idle_check, exec->idle_check_ms);
	}
}

static void send_signal(const struct exec *exec, int number)
{
	pid_t foreground = exec->master >= 0 ? tcgetpgrp(exec->master) : 0;
	if (foreground <= 1 || kill(-foreground, number) < 0)
		kill(exec->command.child.pid, number);
}

/* Frames that this version does not know are ignored. */
static void on_frame(void *owner, const struct frame *frame)
{
	struct exec *exec = owner;
	uint32_t number;
	uint16_t size[2];

	if (frame->type == AGENT_STDIN && frame->size == 0) {
		input_end(&exec->input);
	} else if (frame->type == AGENT_STDIN) {
		if (!input_write(&exec->input, frame->payload, frame->size))
			connection_close(exec->client);
	} else if (frame->type == AGENT_SIGNAL && frame->size >= sizeof(number)) {
		memcpy(&number, frame->payload, sizeof(number));
		send_signal(exec, (int)number);
	} else if (frame->type == AGENT_RESIZE && frame->size >= sizeof(size) &&
		   exec->master >= 0) {
		memcpy(size, frame->payload, sizeof(size));
		ioctl(exec->master, TIOCSWINSZ, &(struct winsize){ size[0], size[1] });
	} else if (frame->type == AGENT_DETACH && exec->keeper && exec_has_started(exec)) {
		exec->idle_check_ms = 0;
		detach_if_idle(exec);
	}
}

static void adopt_client(struct exec *exec, struct connection *client)
{
	exec->client = client;
	client->on_frame = on_frame;
	client->on_close = on_client_close;
	client->owner = exec;
}

static int start(struct exec *exec, const struct frame *request, struct error *err)
{
	if (exec->main && have_main)
		return error_set(err, EBUSY, "the VM already has a main command: use exec instead");

	if (request_number(request, "stop_signal", &exec->stop_signal, err) < 0)
		return error_result(err);

	bool tty = request_flag(request, "tty");
	int stdio[3] = { -1, -1, -1 };
	int result = tty ? open_terminal(exec, request, stdio, err)
			 : open_pipes(exec, request, stdio, err);
	if (result == 0)
		result = command_start(&exec->command, request, stdio, err);

	for (int i = 0; i < 3 && !tty; i++)
		close_fd(&stdio[i]);
	return result;
}

struct exec *exec_start(struct connection *client, const struct frame *request,
			struct keeper *keeper)
{
	struct exec *exec = allocate(sizeof(*exec));
	exec->command.on_start = on_start;
	exec->command.on_end = on_end;
	exec->command.owner = exec;
	exec->master = exec->slave = -1;
	exec->main = request_flag(request, "main");
	exec->detach = request_flag(request, "detach");
	exec->outlives = request_flag(request, "outlives");
	exec->keeper = keeper;
	exec->idle_check = (struct timer){ detach_if_idle, exec };
	input_init(&exec->input, -1, false);
	LIST_INSERT_HEAD(&execs, exec, link);

	struct error err;
	if (start(exec, request, &err) < 0) {
		exec_free(exec);
		connection_fail(client, STATUS_REFUSED, err.message);
		return NULL;
	}

	have_main |= exec->main;
	adopt_client(exec, client);
	return exec;
}

void exec_handle(struct connection *connection, const struct frame *request)
{
	exec_start(connection, request, NULL);
}

bool exec_has_started(const struct exec *exec)
{
	return exec->command.report.fd < 0 && !exec->command.failure[0];
}

uint32_t exec_streams(const struct exec *exec)
{
	if (exec->master >= 0)
		return AGENT_ATTACHED_STDIN | AGENT_ATTACHED_TTY;
	return exec->input.watch.fd >= 0 && !exec->input.ended ? AGENT_ATTACHED_STDIN : 0;
}

void exec_attach(struct exec *exec, struct connection *client, const struct winsize *size)
{
	if (exec->client)
		dismiss_client(exec, AGENT_DETACHED_TAKEN_OVER);
	if (exec->master >= 0 && size->ws_row && size->ws_col)
		ioctl(exec->master, TIOCSWINSZ, size);
	input_restart(&exec->input);
	adopt_client(exec, client);
	route(exec, client);
}

void execs_hang_up(void)
{
	const struct exec *exec;
	LIST_FOREACH (exec, &execs, link)
		if (exec->master >= 0 && !exec->main)
			kill(exec->command.child.pid, SIGHUP);
}

bool exec_stop_main(void)
{
	const struct exec *exec;
	LIST_FOREACH (exec, &execs, link)
		if (exec->main && exec->stop_signal)
			return kill(exec->command.child.pid, (int)exec->stop_signal) == 0;
	return false;
}

void exec_signal_main(struct connection *connection, const struct frame *request)
{
	const struct exec *exec;
	uint64_t number = 0;

	parse_number(request_text(request, "signal"), NSIG, &number);
	LIST_FOREACH (exec, &execs, link)
		if (exec->main && kill(exec->command.child.pid, (int)number) == 0) {
			connection_succeed(connection);
			return;
		}
	connection_fail(connection, STATUS_REFUSED, "its main command has ended");
}

int exec_main_status(void)
{
	return main_status;
}

bool exec_main_is_delivered(void)
{
	return main_is_delivered;
}
