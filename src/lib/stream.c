/* The host's end of AGENT_EXEC. The guest is untrusted: it sizes no allocation and no loop. */
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "base/util.h"
#include "lib/api.h"
#include "wire/agent_protocol.h"

#define HEADER_SIZE sizeof(struct agent_frame_header)
#define MAX_FRAME (HEADER_SIZE + AGENT_MAX_PAYLOAD)
/* Room for signals and resizes behind a full frame of input. */
#define CONTROL_ROOM (4 * KIB)

struct vmfork_stream {
	int fd;
	uint32_t unacknowledged;
	bool input_ended;
	bool peer_is_deaf;
	bool detach_asked;
	bool detached;

	int exit_status; /* -EBUSY until the command ends. */
	bool timed_out;
	struct error failure; /* Its code is zero until the stream breaks. */

	size_t in_start, in_end;
	size_t out_size;
	char in[2 * MAX_FRAME];
	/* The last header is kept for the end of input, which therefore cannot fail. */
	char out[MAX_FRAME + CONTROL_ROOM + HEADER_SIZE];
};

int vmfork_stream_open(int fd, struct vmfork_stream **stream, struct vmfork_error **error)
{
	if (fd < 0)
		return error_raise(error, EBADF, "no stream came with vmforkd's answer");
	struct vmfork_stream *opened = calloc(1, sizeof(*opened));
	if (!opened) {
		close(fd);
		return error_raise(error, ENOMEM, "out of memory");
	}
	opened->fd = fd;
	opened->exit_status = -EBUSY;
	*stream = opened;
	return 0;
}

void vmfork_stream_close(struct vmfork_stream *stream)
{
	if (stream)
		close(stream->fd);
	free(stream);
}

int vmfork_stream_fd(const struct vmfork_stream *stream)
{
	return stream->fd;
}

int vmfork_stream_events(const struct vmfork_stream *stream)
{
	return stream->out_size ? POLLIN | POLLOUT : POLLIN;
}

void vmfork_stream_flush(struct vmfork_stream *stream)
{
	if (stream->out_size == 0)
		return;
	ssize_t sent = send(stream->fd, stream->out, stream->out_size, MSG_DONTWAIT | MSG_NOSIGNAL);
	if (sent >= 0) {
		stream->out_size -= (size_t)sent;
		memmove(stream->out, stream->out + sent, stream->out_size);
	} else if (errno == EPIPE || errno == ECONNRESET) {
		/* No failure yet: the rest of the output and the exit may be waiting to be read. */
		stream->peer_is_deaf = true;
		stream->out_size = 0;
	} else if (errno != EAGAIN) {
		error_format_errno(&stream->failure, "sending to the command");
	}
}

static void queue(struct vmfork_stream *stream, uint32_t type, const void *payload, size_t size)
{
	if (stream->peer_is_deaf)
		return;
	struct agent_frame_header header = { .type = type, .size = (uint32_t)size };
	memcpy(stream->out + stream->out_size, &header, HEADER_SIZE);
	memcpy(stream->out + stream->out_size + HEADER_SIZE, payload, size);
	stream->out_size += HEADER_SIZE + size;
	vmfork_stream_flush(stream);
}

size_t vmfork_stream_room(const struct vmfork_stream *stream)
{
	if (stream->input_ended || stream->peer_is_deaf || stream->out_size)
		return 0;
	return MIN(AGENT_STDIN_WINDOW - stream->unacknowledged, AGENT_MAX_PAYLOAD);
}

size_t vmfork_stream_write(struct vmfork_stream *stream, const void *data, size_t size)
{
	size_t taken = MIN(size, vmfork_stream_room(stream));
	if (taken) {
		stream->unacknowledged += (uint32_t)taken;
		queue(stream, AGENT_STDIN, data, taken);
	}
	return taken;
}

void vmfork_stream_end_input(struct vmfork_stream *stream)
{
	if (!stream->input_ended)
		queue(stream, AGENT_STDIN, "", 0);
	stream->input_ended = true;
}

static int queue_control(struct vmfork_stream *stream, uint32_t type, uint32_t value,
			 struct vmfork_error **error)
{
	if (stream->out_size + HEADER_SIZE + sizeof(value) > MAX_FRAME + CONTROL_ROOM)
		return error_raise(error, ENOBUFS, "the guest is not reading: is the VM paused?");
	queue(stream, type, &value, sizeof(value));
	return 0;
}

int vmfork_stream_signal(struct vmfork_stream *stream, int signal_number,
			 struct vmfork_error **error)
{
	if (signal_number <= 0 || signal_number >= NSIG)
		return error_raise(error, EINVAL, "%d is not a signal", signal_number);
	return queue_control(stream, AGENT_SIGNAL, (uint32_t)signal_number, error);
}

int vmfork_stream_resize(struct vmfork_stream *stream, uint16_t rows, uint16_t cols,
			 struct vmfork_error **error)
{
	return queue_control(stream, AGENT_RESIZE, rows | (uint32_t)cols << 16, error);
}

int vmfork_stream_detach(struct vmfork_stream *stream, struct vmfork_error **error)
{
	int result = queue_control(stream, AGENT_DETACH, 0, error);
	stream->detach_asked |= result == 0;
	return result;
}

static int violation(struct vmfork_stream *stream, const char *what)
{
	return error_set(&stream->failure, EPROTO, "the guest's agent sent %s", what);
}

/* Frames may grow, and new types appear: what this version does not know, it skips. */
static int handle_frame(struct vmfork_stream *stream, struct agent_frame_header header,
			const char *payload)
{
	uint32_t words[2] = { 0 };
	memcpy(words, payload, MIN(header.size, sizeof(words)));

	switch (header.type) {
	case AGENT_STDOUT:
		return header.size ? VMFORK_STREAM_STDOUT : VMFORK_STREAM_AGAIN;
	case AGENT_STDERR:
		return header.size ? VMFORK_STREAM_STDERR : VMFORK_STREAM_AGAIN;
	case AGENT_STDIN_ACK:
		if (header.size < sizeof(words[0]) || words[0] > stream->unacknowledged)
			return violation(stream, "a false acknowledgement");
		stream->unacknowledged -= words[0];
		return VMFORK_STREAM_AGAIN;
	case AGENT_EXIT:
		if (header.size < sizeof(words) || words[0] > UINT8_MAX)
			return violation(stream, "an impossible exit status");
		stream->exit_status = (int)words[0];
		stream->timed_out = words[1] & AGENT_EXIT_TIMED_OUT;
		return VMFORK_STREAM_EXIT;
	case AGENT_DETACHED:
		if (words[0] & AGENT_DETACHED_TAKEN_OVER)
			return error_set(&stream->failure, ECANCELED,
					 "another client has attached to the session");
		if (!stream->detach_asked)
			return violation(stream, "a detachment that nobody asked for");
		stream->detached = true;
		return VMFORK_STREAM_DETACHED;
	default:
		return VMFORK_STREAM_AGAIN;
	}
}

/* Returns VMFORK_STREAM_AGAIN only when no whole frame is left in the buffer. */
static int next_buffered(struct vmfork_stream *stream, const void **data, size_t *size)
{
	while (stream->in_end - stream->in_start >= HEADER_SIZE) {
		struct agent_frame_header header;
		memcpy(&header, stream->in + stream->in_start, HEADER_SIZE);
		if (header.size > AGENT_MAX_PAYLOAD)
			return violation(stream, "an oversized frame");
		if (stream->in_end - stream->in_start < HEADER_SIZE + header.size)
			break;

		const char *payload = stream->in + stream->in_start + HEADER_SIZE;
		stream->in_start += HEADER_SIZE + header.size;
		int event = handle_frame(stream, header, payload);
		if (event == VMFORK_STREAM_STDOUT || event == VMFORK_STREAM_STDERR) {
			*data = payload;
			*size = header.size;
		}
		if (event != VMFORK_STREAM_AGAIN)
			return event;
	}
	return VMFORK_STREAM_AGAIN;
}

static int receive(struct vmfork_stream *stream)
{
	stream->in_end -= stream->in_start;
	memmove(stream->in, stream->in + stream->in_start, stream->in_end);
	stream->in_start = 0;

	ssize_t size = recv(stream->fd, stream->in + stream->in_end,
			    sizeof(stream->in) - stream->in_end, MSG_DONTWAIT);
	if (size == 0 || (size < 0 && errno == ECONNRESET))
		return error_set(&stream->failure, ECONNRESET,
				 "the connection to the command was lost: "
				 "its VM has stopped, failed or been rolled back");
	if (size < 0)
		return errno == EAGAIN ? 0
				       : error_errno(&stream->failure, "reading from the guest");
	stream->in_end += (size_t)size;
	return 0;
}

int vmfork_stream_read(struct vmfork_stream *stream, const void **data, size_t *size,
		       struct vmfork_error **error)
{
	if (stream->exit_status >= 0)
		return VMFORK_STREAM_EXIT;
	if (stream->detached)
		return VMFORK_STREAM_DETACHED;
	vmfork_stream_flush(stream);

	/* One receive at most, so that a flood of empty frames cannot hold the caller here. */
	int event = stream->failure.code ? -1 : next_buffered(stream, data, size);
	if (event == VMFORK_STREAM_AGAIN)
		event = receive(stream) < 0 ? -1 : next_buffered(stream, data, size);
	return event < 0 ? error_export(&stream->failure, error) : event;
}

int vmfork_stream_exit_status(const struct vmfork_stream *stream)
{
	return stream->exit_status;
}

bool vmfork_stream_timed_out(const struct vmfork_stream *stream)
{
	return stream->timed_out;
}
