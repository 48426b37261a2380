#include "sandbox/util/channel.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#define TAIL_SIZE 2000
#define FEED_SIZE (32 * KIB)

static int interruption = -1;

int channels_init(struct error *err)
{
	interruption = eventfd(0, EFD_CLOEXEC);
	return interruption < 0 ? error_errno(err, "making an eventfd") : 0;
}

void channels_interrupt(void)
{
	eventfd_write(interruption, 1);
}

void channel_close(struct channel *channel)
{
	vmfork_stream_close(take_ptr(channel->stream));
	bytes_free(&channel->input);
}

int channel_open(struct channel *channel, struct call *call, struct error *err)
{
	struct vmfork_error *error = NULL;

	call->wants_fd = true;
	auto_json json_t *result = backend_call(call, err);
	if (!result)
		return error_result(err);
	channel->is_truncated = json_count(result, "dropped") > 0;
	return backend_check_guest(vmfork_stream_open(call->fd, &channel->stream, &error), &error,
				   err);
}

static void send_input(struct channel *channel)
{
	struct bytes *input = &channel->input;

	for (size_t taken = 1; taken > 0 && channel->sent < input->size; channel->sent += taken)
		taken = vmfork_stream_write(channel->stream, input->data + channel->sent,
					    input->size - channel->sent);
	if (channel->sent < input->size)
		return;

	channel->sent = input->size = 0;
	if (channel->after_input == INPUT_ENDS)
		vmfork_stream_end_input(channel->stream);
	else if (channel->after_input == INPUT_DETACHES)
		vmfork_stream_detach(channel->stream, NULL);
	channel->after_input = INPUT_STAYS_OPEN;
}

static bool take_from_client(struct channel *channel)
{
	char piece[FEED_SIZE];
	ssize_t size = recv(channel->client, piece, sizeof(piece), MSG_DONTWAIT);
	if (size > 0)
		bytes_add(&channel->input, piece, (size_t)size);
	return size > 0 || (size < 0 && errno == EAGAIN);
}

/* With `may_block`, until there is something to do. */
static int look_around(struct channel *channel, bool may_block, struct error *err)
{
	bool wants_input = channel->client_feeds && channel->input.size == 0;
	struct pollfd fds[] = {
		{ vmfork_stream_fd(channel->stream), (short)vmfork_stream_events(channel->stream) },
		{ channel->client, channel->client_feeds ? (wants_input ? POLLIN : 0) : POLLRDHUP },
		{ interruption, POLLIN },
	};

	uint64_t now = now_ns();
	if (now >= channel->deadline)
		return error_set(err, ETIME, "the time is up");
	uint64_t left_ms = (channel->deadline - now) / NS_PER_MS + 1;
	if (poll(fds, ARRAY_SIZE(fds), may_block ? (int)MIN(left_ms, INT_MAX) : 0) < 0)
		return errno == EINTR ? 0 : error_errno(err, "waiting for the guest");

	if (fds[2].revents)
		return error_set(err, ECONNRESET, "the service is restarting, and cut this short");
	if (fds[1].revents && !(wants_input && take_from_client(channel)))
		return error_set(err, EPIPE, "the client has gone");
	return 0;
}

int channel_next(struct channel *channel, const void **data, size_t *size, struct error *err)
{
	struct vmfork_error *error = NULL;

	/* Looks around even if there is output, which a guest can send for ever. */
	for (bool is_dry = false;; is_dry = true) {
		send_input(channel);
		if (channel->awaits_room && channel->input.size == 0)
			return VMFORK_STREAM_AGAIN;
		if (look_around(channel, is_dry, err) < 0)
			return error_result(err);
		int event = vmfork_stream_read(channel->stream, data, size, &error);
		if (event != VMFORK_STREAM_AGAIN)
			return backend_check_guest(event, &error, err);
	}
}

static void keep_tail(struct bytes *tail, const char *data, size_t size)
{
	bytes_add(tail, data, size);
	if (tail->size > TAIL_SIZE) {
		memmove(tail->data, tail->data + tail->size - TAIL_SIZE, TAIL_SIZE + 1);
		tail->size = TAIL_SIZE;
	}
}

int channel_succeed(struct channel *channel, struct error *err)
{
	auto_bytes struct bytes tail = { 0 };
	const void *data;
	size_t size;
	int event;

	while ((event = channel_next(channel, &data, &size, err)) == VMFORK_STREAM_STDOUT ||
	       event == VMFORK_STREAM_STDERR)
		keep_tail(&tail, data, size);

	int status = vmfork_stream_exit_status(channel->stream);
	if (event == VMFORK_STREAM_DETACHED || status == 0)
		return 0;
	if (event < 0 && event != -ETIME)
		return event;

	auto_json json_t *text = bytes_encode(&tail, false, false);
	const char *said = json_string_value(text), *lead = said[0] ? ", after this:\n" : "";
	if (event < 0)
		return error_set(err, ETIME, "it had not ended in time%s%s", lead, said);
	return error_set(err, ENOEXEC, "it exited with status %d%s%s", status, lead, said);
}

int channel_run(json_t *params, uint64_t deadline, struct error *err)
{
	auto_channel struct channel channel = NEW_CHANNEL;
	uint64_t now = now_ns(), left_ms = (deadline - MIN(now, deadline)) / NS_PER_MS + 1;

	channel.deadline = deadline;
	if (channel_open(&channel, &(struct call){ "vm.exec", params, left_ms }, err) < 0)
		return error_result(err);
	return channel_succeed(&channel, err);
}
