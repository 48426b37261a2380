#include "input.h"

#include <fcntl.h>
#include <termios.h>

#include "base/util.h"

static void acknowledge(struct input *input)
{
	if (!input->client || input->consumed == 0)
		return;

	uint32_t count = (uint32_t)input->consumed;
	connection_send(input->client, AGENT_STDIN_ACK, &count, sizeof(count));
	input->consumed = 0;
}

static void flush(void *owner)
{
	struct input *input = owner;
	struct buffer *queue = &input->queue;

	while (queue->size > 0) {
		ssize_t written = write(input->watch.fd, buffer_bytes(queue), queue->size);
		if (written < 0 && errno == EAGAIN)
			break;

		/* What nobody can read any more is discarded. */
		size_t size = written < 0 ? queue->size : (size_t)written;
		buffer_consume(queue, size);
		if (!input->ended)
			input->consumed += size;
	}

	acknowledge(input);
	watch_set(&input->watch, queue->size > 0 ? EPOLLOUT : 0);
	if (input->ended && queue->size == 0 && !input->terminal)
		watch_close(&input->watch);
}

void input_init(struct input *input, int fd, bool terminal)
{
	*input = (struct input){ .watch = { fd, flush, input }, .terminal = terminal };
	if (fd >= 0)
		fcntl(fd, F_SETFL, O_NONBLOCK);
}

void input_free(struct input *input)
{
	watch_close(&input->watch);
	buffer_free(&input->queue);
}

void input_route(struct input *input, struct connection *client)
{
	input->client = client;
	acknowledge(input);
}

void input_restart(struct input *input)
{
	input->consumed = 0;
	if (input->terminal)
		input->ended = false;
	if (!input->ended)
		buffer_free(&input->queue);
}

bool input_write(struct input *input, const char *bytes, size_t size)
{
	if (input->ended) {
		input->consumed += size;
		acknowledge(input);
		return true;
	}
	if (input->queue.size + size > AGENT_STDIN_WINDOW)
		return false;

	input->mid_line = bytes[size - 1] != '\n' && bytes[size - 1] != '\r';
	buffer_append(&input->queue, bytes, size);
	flush(input);
	return true;
}

void input_end(struct input *input)
{
	if (input->ended)
		return;

	/* Credited now, so that the count stays exact although VEOF joins the queue. */
	input->ended = true;
	input->consumed += input->queue.size;

	struct termios modes;
	if (input->terminal && tcgetattr(input->watch.fd, &modes) == 0 &&
	    modes.c_cc[VEOF] != _POSIX_VDISABLE) {
		/* After part of a line, the first one only delivers that part. */
		if (input->mid_line && (modes.c_lflag & ICANON))
			buffer_append(&input->queue, &modes.c_cc[VEOF], 1);
		buffer_append(&input->queue, &modes.c_cc[VEOF], 1);
	}
	flush(input);
}
