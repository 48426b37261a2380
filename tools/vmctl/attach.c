#include "attach.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/util.h"
#include "terminal.h"

#define CHUNK (64 * KIB)
#define DETACH_KEY (']' & 0x1f)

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
			  struct pending *pending)
{
	if (pending->size)
		events &= ~POLLIN;
	slots[GUEST] = (struct pollfd){ events ? guest : -1, (short)events };
	slots[INPUT] = (struct pollfd){ wants_input ? STDIN_FILENO : -1, POLLIN };
	slots[OUTPUT] = (struct pollfd){ pending->size ? pending->fd : -1, POLLOUT };
	slots[SIGNALS] = (struct pollfd){ signals_fd(), POLLIN };
	if (TEMP_FAILURE_RETRY(poll(slots, SLOTS, -1)) < 0)
		return io_failed("waiting for the guest");
	/* The write may block, so it yields to a signal that is already waiting. */
	return slots[OUTPUT].revents && !slots[SIGNALS].revents ? write_pending(pending) : GO_ON;
}

static void forward_signals(struct vmfork_stream *stream, bool tty)
{
	/* These fail only behind hundreds of others that the guest has yet to read. */
	for (int number; (number = signals_next());) {
		struct winsize size = terminal_size();
		if (number != SIGWINCH)
			vmfork_stream_signal(stream, number, NULL);
		else if (tty && size.ws_row && size.ws_col)
			vmfork_stream_resize(stream, size.ws_row, size.ws_col, NULL);
	}
}

static int forward_input(struct vmfork_stream *stream, bool *open)
{
	char buffer[CHUNK];
	ssize_t size = read_input(buffer, MIN(sizeof(buffer), vmfork_stream_room(stream)), open);
	if (size < 0)
		return FAILED;
	vmfork_stream_write(stream, buffer, (size_t)size);
	if (!*open)
		vmfork_stream_end_input(stream);
	return 0;
}

static int pump_command(struct vmfork_stream *stream, bool input, bool tty,
			struct vmfork_error **error)
{
	struct pending pending = { 0 };
	for (;;) {
		if (!pending.size) {
			int event = vmfork_stream_read(stream, &pending.data, &pending.size, error);
			if (event < 0 || event == VMFORK_STREAM_EXIT)
				return event < 0 ? ATTACH_LOST : ATTACH_ENDED;
			pending.fd = event == VMFORK_STREAM_STDERR ? STDERR_FILENO : STDOUT_FILENO;
		}

		struct pollfd slots[SLOTS];
		int end = wait_and_write(slots, vmfork_stream_fd(stream),
					 vmfork_stream_events(stream),
					 input && vmfork_stream_room(stream), &pending);
		if (end != GO_ON)
			return end;
		if (slots[INPUT].revents && forward_input(stream, &input) < 0)
			return ATTACH_FAILED;
		if (slots[SIGNALS].revents)
			forward_signals(stream, tty);
		if (slots[GUEST].revents)
			vmfork_stream_flush(stream);
	}
}

enum attach_end attach_command(struct outcome *outcome, bool input, bool tty, int *exit_status)
{
	struct vmfork_stream *stream;
	if (vmfork_stream_open(vmfork_result_take_fd(outcome->result), &stream, &outcome->error) <
	    0)
		return ATTACH_LOST;

	/* Without input, raw mode would only swallow the user's Ctrl-C. */
	if (tty && input)
		terminal_make_raw();
	enum attach_end end = pump_command(stream, input, tty, &outcome->error);
	terminal_restore();

	if (end == ATTACH_ENDED && vmfork_stream_timed_out(stream)) {
		report("the command timed out, and was killed");
		*exit_status = EXIT_TIMED_OUT;
	} else if (end == ATTACH_ENDED) {
		*exit_status = vmfork_stream_exit_status(stream);
	}
	vmfork_stream_close(stream);
	return end;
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
				     keys.open && keys.size < sizeof(keys.bytes), &pending);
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
