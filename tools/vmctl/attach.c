#include "attach.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/util.h"
#include "terminal.h"

#define CHUNK (64 * KIB)
#define DETACH_KEY (']' & 0x1f)

/* What a guest is allowed after a command's timeout: time, and the output that was on its way. */
#define OVERDUE_NS (10 * NS_PER_S)
#define OVERDUE_BYTES (16 * MIB)

/* Not one of enum attach_end. */
#define GO_ON (-2)

enum {
	GUEST,
	INPUT,
	OUTPUT,
	SIGNALS,
	SLOTS
};

/* Output that has been taken from the guest and not yet written. No more is taken meanwhile. */
struct pending {
	int fd;
	const void *data;
	size_t size;
};

static int io_failed(const char *what)
{
	const char *cause = strerror(errno);
	terminal_restore();
	return fail("%s: %s", what, cause);
}

static bool is_transient(ssize_t result)
{
	return result < 0 && (errno == EINTR || errno == EAGAIN);
}

static int write_pending(struct pending *pending)
{
	ssize_t written = write(pending->fd, pending->data, pending->size);
	if (is_transient(written))
		return GO_ON;
	if (written < 0)
		return errno == EPIPE ? ATTACH_NO_READER : io_failed("writing the output");
	pending->data = (const char *)pending->data + written;
	pending->size -= (size_t)written;
	return GO_ON;
}

static bool is_character_device(int fd)
{
	struct stat status;
	return fstat(fd, &status) == 0 && S_ISCHR(status.st_mode);
}

/* Returns how much it read, or FAILED. Clears *open at the end of the input. */
static ssize_t read_input(void *buffer, size_t room, bool *open)
{
	ssize_t size = read(STDIN_FILENO, buffer, room);
	if (is_transient(size))
		return 0;
	/* A terminal that has hung up, or the unreadable /dev/null that nohup leaves, has ended. */
	if (size < 0 && !is_character_device(STDIN_FILENO))
		return io_failed("reading stdin");
	*open = size > 0;
	return MAX(size, 0);
}

/* Waits until something can move, and writes the pending output if that can. */
static int wait_and_write(struct pollfd slots[SLOTS], int guest, int events, bool wants_input,
			  struct pending *pending, int timeout_ms)
{
	if (pending->size)
		events &= ~POLLIN;
	slots[GUEST] = (struct pollfd){ events ? guest : -1, (short)events };
	slots[INPUT] = (struct pollfd){ wants_input ? STDIN_FILENO : -1, POLLIN };
	slots[OUTPUT] = (struct pollfd){ pending->size ? pending->fd : -1, POLLOUT };
	slots[SIGNALS] = (struct pollfd){ signals_fd(), POLLIN };
	if (TEMP_FAILURE_RETRY(poll(slots, SLOTS, timeout_ms)) < 0)
		return io_failed("waiting for the guest");
	/* The write may block, so it yields to a signal that is already waiting. */
	return slots[OUTPUT].revents && !slots[SIGNALS].revents ? write_pending(pending) : GO_ON;
}

struct pump {
	struct vmfork_stream *stream;
	const struct streams *streams;
	bool input_open;
	bool can_detach; /* With the key. */
	bool key_typed;
	int fatal_signal; /* That has ended vmctl's part in a session. */

	uint64_t due; /* When the command times out, or 0. */
	uint64_t late_ns, late_bytes;
};

/* Time that goes on a slow reader of the output is not held against the guest. */
static bool is_overdue(struct pump *pump, uint64_t since, size_t pending, size_t written)
{
	if (!pump->due || since < pump->due)
		return false;
	pump->late_ns += pending ? 0 : now_ns() - since;
	pump->late_bytes += written;
	return pump->late_ns > OVERDUE_NS || pump->late_bytes > OVERDUE_BYTES;
}

static int forward_signals(struct pump *pump)
{
	/* These fail only behind hundreds of others that the guest has yet to read. */
	for (int number; (number = signals_next());) {
		struct winsize size = terminal_size();
		if (number != SIGWINCH && pump->streams->session)
			pump->fatal_signal = number;
		else if (number != SIGWINCH)
			vmfork_stream_signal(pump->stream, number, NULL);
		else if (pump->streams->tty && size.ws_row && size.ws_col)
			vmfork_stream_resize(pump->stream, size.ws_row, size.ws_col, NULL);
	}
	return pump->fatal_signal ? ATTACH_DETACHED : GO_ON;
}

static int forward_input(struct pump *pump)
{
	char buffer[CHUNK];
	struct vmfork_stream *stream = pump->stream;
	ssize_t size = read_input(buffer, MIN(sizeof(buffer), vmfork_stream_room(stream)),
				  &pump->input_open);
	if (size < 0)
		return ATTACH_FAILED;

	const char *key = pump->can_detach ? memchr(buffer, DETACH_KEY, (size_t)size) : NULL;
	vmfork_stream_write(stream, buffer, (size_t)(key ? key - buffer : size));
	if (!pump->input_open && (!pump->streams->session || pump->streams->pass_eof))
		vmfork_stream_end_input(stream);
	if (!pump->input_open && pump->streams->session)
		vmfork_stream_detach(stream, NULL);
	pump->key_typed = key != NULL;
	return key ? ATTACH_DETACHED : GO_ON;
}

static int take_output(struct vmfork_stream *stream, struct pending *pending,
		       struct vmfork_error **error)
{
	int event = vmfork_stream_read(stream, &pending->data, &pending->size, error);
	if (event < 0)
		return ATTACH_LOST;
	if (event == VMFORK_STREAM_EXIT || event == VMFORK_STREAM_DETACHED)
		return event == VMFORK_STREAM_EXIT ? ATTACH_ENDED : ATTACH_DETACHED;
	pending->fd = event == VMFORK_STREAM_STDERR ? STDERR_FILENO : STDOUT_FILENO;
	return GO_ON;
}

static int pump_command(struct pump *pump, struct vmfork_error **error)
{
	struct vmfork_stream *stream = pump->stream;
	struct pending pending = { 0 };
	int end = GO_ON;

	while (end == GO_ON) {
		uint64_t began = now_ns();
		if (!pending.size && (end = take_output(stream, &pending, error)) != GO_ON)
			break;

		struct pollfd slots[SLOTS];
		size_t size = pending.size;
		end = wait_and_write(slots, vmfork_stream_fd(stream), vmfork_stream_events(stream),
				     pump->input_open && vmfork_stream_room(stream), &pending,
				     pump->due ? 1000 : -1);
		if (end == GO_ON && is_overdue(pump, began, size, size - pending.size))
			end = ATTACH_OVERDUE;
		if (end == GO_ON && slots[INPUT].revents)
			end = forward_input(pump);
		if (end == GO_ON && slots[SIGNALS].revents)
			end = forward_signals(pump);
		if (slots[GUEST].revents)
			vmfork_stream_flush(stream);
	}
	return end;
}

/* Returns whether the detach key can be typed. */
static bool prepare_terminal(const struct streams *streams)
{
	/* Without input, raw mode would only swallow the user's Ctrl-C. */
	if (!streams->input)
		return false;
	if (streams->tty)
		return terminal_make_raw() && streams->session;
	return streams->session && terminal_end_lines_at(DETACH_KEY);
}

enum attach_end attach_command(struct outcome *outcome, const struct streams *streams,
			       int *exit_status)
{
	struct vmfork_stream *stream;
	if (vmfork_stream_open(vmfork_result_take_fd(outcome->result), &stream, &outcome->error) <
	    0)
		return ATTACH_LOST;
	if (streams->first_signal)
		vmfork_stream_signal(stream, streams->first_signal, NULL);

	struct pump pump = { stream, streams, streams->input, prepare_terminal(streams) };
	if (streams->timeout_ms)
		pump.due = now_ns() + streams->timeout_ms * NS_PER_MS;
	enum attach_end end = pump_command(&pump, &outcome->error);
	terminal_restore();

	if (pump.key_typed)
		fputc('\n', stderr);
	if (end == ATTACH_DETACHED)
		*exit_status = pump.fatal_signal ? 128 + pump.fatal_signal : 0;
	if (end == ATTACH_OVERDUE) {
		report("the command timed out, and its guest has not said that it was killed");
		*exit_status = EXIT_TIMED_OUT;
	} else if (end == ATTACH_ENDED && vmfork_stream_timed_out(stream)) {
		report("the command timed out, and was killed");
		*exit_status = EXIT_TIMED_OUT;
	} else if (end == ATTACH_ENDED) {
		*exit_status = vmfork_stream_exit_status(stream);
	}
	vmfork_stream_close(stream);
	return end;
}

int attach_until_end(struct outcome *outcome, const struct streams *streams)
{
	if (signals_catch() < 0)
		return FAILED;
	/* The terminal may have changed while the command was starting. */
	raise(SIGWINCH);

	int status = FAILED;
	enum attach_end end = attach_command(outcome, streams, &status);
	if (end == ATTACH_LOST)
		return outcome_check(outcome, FAILED);
	return end == ATTACH_NO_READER ? EXIT_BROKEN_PIPE : status;
}

/* Input on its way to a console. */
struct keys {
	bool open;
	bool can_detach;
	size_t size;
	char bytes[CHUNK];
};

static void send_keys(int fd, struct keys *keys)
{
	ssize_t sent = send(fd, keys->bytes, keys->size, MSG_DONTWAIT);
	if (sent >= 0) {
		keys->size -= (size_t)sent;
		memmove(keys->bytes, keys->bytes + sent, keys->size);
	} else if (!is_transient(sent)) {
		/* The VM has gone, but its last output may still be unread. */
		keys->open = false;
		keys->size = 0;
	}
}

static int read_keys(int fd, struct keys *keys)
{
	char *fresh = keys->bytes + keys->size;
	ssize_t size = read_input(fresh, sizeof(keys->bytes) - keys->size, &keys->open);
	if (size < 0)
		return ATTACH_FAILED;
	const char *detach = keys->can_detach ? memchr(fresh, DETACH_KEY, (size_t)size) : NULL;
	keys->size += (size_t)(detach ? detach - fresh : size);
	send_keys(fd, keys);
	return detach ? ATTACH_DETACHED : GO_ON;
}

static int read_output(int fd, char buffer[static CHUNK], struct pending *pending)
{
	ssize_t size = read(fd, buffer, CHUNK);
	if (size == 0 || (size < 0 && errno == ECONNRESET))
		return ATTACH_ENDED;
	if (size < 0)
		return is_transient(size) ? GO_ON : io_failed("reading from the VM");
	*pending = (struct pending){ STDOUT_FILENO, buffer, (size_t)size };
	return GO_ON;
}

enum attach_end attach_bytes(int fd, bool input, void (*on_signal)(void))
{
	if (fd < 0)
		return fail("no descriptor came with vmforkd's answer");

	struct keys keys = { .open = input, .can_detach = input && terminal_make_raw() };
	struct pending pending = { 0 };
	char output[CHUNK];
	int end = GO_ON;
	while (end == GO_ON) {
		struct pollfd slots[SLOTS];
		end = wait_and_write(slots, fd, keys.size ? POLLIN | POLLOUT : POLLIN,
				     keys.open && keys.size < sizeof(keys.bytes), &pending, -1);
		if (keys.size && slots[GUEST].revents)
			send_keys(fd, &keys);
		if (end == GO_ON && slots[INPUT].revents)
			end = read_keys(fd, &keys);
		if (end == GO_ON && slots[GUEST].events & POLLIN && slots[GUEST].revents & ~POLLOUT)
			end = read_output(fd, output, &pending);
		if (slots[SIGNALS].revents && signals_next() != SIGWINCH)
			on_signal();
	}
	terminal_restore();
	return end;
}
