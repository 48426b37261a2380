#include "output.h"

#include <fcntl.h>
#include <sys/ioctl.h>

#include "base/util.h"
#include "log.h"
#include "support.h"

/* More than the kernel buffers for a terminal, whose FIONREAD counts only a part of that. */
#define TERMINAL_UNREAD MIB

struct output {
	struct watch watch;
	uint32_t frame_type;
	struct connection *client;
	struct backlog *backlog;
	bool to_log;
	bool routed;
	bool finished;
	LIST_ENTRY(output) link;
};

static LIST_HEAD(, output) outputs;

/* Returns how much there was. */
static size_t forward(struct output *output)
{
	static char bytes[AGENT_MAX_PAYLOAD];

	ssize_t size = read(output->watch.fd, bytes, sizeof(bytes));
	if (size <= 0) {
		if (size == 0 || errno != EAGAIN)
			watch_close(&output->watch);
		return 0;
	}

	if (output->client)
		connection_send(output->client, output->frame_type, bytes, (size_t)size);
	else if (output->backlog)
		backlog_add(output->backlog, output->frame_type, bytes, (size_t)size);
	if (output->to_log)
		log_write(bytes, (size_t)size);
	return (size_t)size;
}

static void on_readable(void *owner)
{
	forward(owner);
}

struct output *output_new(int fd, uint32_t frame_type, bool to_log)
{
	struct output *output = allocate(sizeof(*output));
	output->watch = (struct watch){ fd, on_readable, output };
	output->frame_type = frame_type;
	output->to_log = to_log;
	fcntl(fd, F_SETFL, O_NONBLOCK);
	LIST_INSERT_HEAD(&outputs, output, link);
	return output;
}

void output_route(struct output *output, struct connection *client, struct backlog *backlog)
{
	if (!output)
		return;
	output->client = client;
	output->backlog = backlog;
	output->routed = true;
}

void output_drain(struct output *output)
{
	if (!output)
		return;

	/* Only what is there now, or a process left behind could keep this going for ever. */
	int unread = TERMINAL_UNREAD;
	if (!isatty(output->watch.fd) && ioctl(output->watch.fd, FIONREAD, &unread) < 0)
		unread = 0;
	for (size_t size; unread > 0 && (size = forward(output)) > 0;)
		unread -= (int)size;
}

void output_finish(struct output *output)
{
	if (!output)
		return;
	output_drain(output);
	output_route(output, NULL, NULL);
	output->finished = true;
}

void outputs_update(void)
{
	struct output *next;
	for (struct output *output = LIST_FIRST(&outputs); output; output = next) {
		next = LIST_NEXT(output, link);

		bool blocked = (output->client && connection_full(output->client)) ||
			       (output->to_log && log_full());
		watch_set(&output->watch, output->routed && !blocked ? EPOLLIN : 0);
		if (output->finished && output->watch.fd < 0) {
			LIST_REMOVE(output, link);
			free(output);
		}
	}
}
