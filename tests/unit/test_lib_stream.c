/* A command's stream, against an agent played by the test over a socketpair. */
#include <poll.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>
#include <sys/socket.h>

#include <cmocka.h>

#include "base/io.h"
#include "base/util.h"
#include "vmfork.h"
#include "wire/frame.h"

static struct vmfork_stream *stream;
static int agent;
static const void *data;
static size_t size;
static char input[AGENT_MAX_PAYLOAD + 1];

static int open_stream(void **state)
{
	(void)state;
	int pair[2];
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), 0);
	agent = pair[1];
	return vmfork_stream_open(pair[0], &stream, NULL);
}

static int close_stream(void **state)
{
	(void)state;
	vmfork_stream_close(stream);
	close_fd(&agent);
	return 0;
}

static void agent_sends(uint32_t type, const void *payload, size_t length)
{
	struct error err;
	assert_int_equal(frame_send(agent, type, payload, length, &err), 0);
}

static void agent_expects(uint32_t type, const void *payload, size_t length)
{
	struct error err;
	auto_frame struct frame frame = { 0 };
	assert_int_equal(frame_receive(agent, &frame, AGENT_MAX_PAYLOAD, now_ns() + NS_PER_S, &err),
			 0);
	assert_int_equal(frame.type, type);
	assert_int_equal(frame.size, length);
	assert_memory_equal(frame.payload, payload, length);
}

static int next(void)
{
	return vmfork_stream_read(stream, &data, &size, NULL);
}

static void expect_output(int event, const char *text)
{
	assert_int_equal(next(), event);
	assert_int_equal(size, strlen(text));
	assert_memory_equal(data, text, size);
}

static void output_arrives_in_order_and_then_the_exit(void **state)
{
	(void)state;
	assert_int_equal(next(), VMFORK_STREAM_AGAIN);
	agent_sends(AGENT_STDOUT, "out", 3);
	agent_sends(AGENT_STDERR, "err", 3);
	agent_sends(AGENT_EXIT, (uint32_t[]){ 137, AGENT_EXIT_TIMED_OUT }, 8);
	close_fd(&agent);

	expect_output(VMFORK_STREAM_STDOUT, "out");
	expect_output(VMFORK_STREAM_STDERR, "err");
	assert_int_equal(vmfork_stream_exit_status(stream), -EBUSY);
	assert_int_equal(next(), VMFORK_STREAM_EXIT);
	assert_int_equal(next(), VMFORK_STREAM_EXIT);
	assert_int_equal(vmfork_stream_exit_status(stream), 137);
	assert_true(vmfork_stream_timed_out(stream));
}

static void frames_survive_being_cut_anywhere(void **state)
{
	(void)state;
	enum {
		FRAMES = 40
	};
	unsigned seed = 1;
	auto_free char *wire = malloc(FRAMES * (8 + AGENT_MAX_PAYLOAD));
	size_t wire_size = 0, total = 0;
	for (int i = 0; i < FRAMES; i++) {
		uint32_t length = i % 2 ? AGENT_MAX_PAYLOAD : (uint32_t)rand_r(&seed) % 300;
		memcpy(wire + wire_size, (uint32_t[]){ AGENT_STDOUT, length }, 8);
		wire_size += 8;
		for (uint32_t j = 0; j < length; j++)
			wire[wire_size++] = (char)(total++ % 251);
	}

	size_t seen = 0;
	for (size_t sent = 0; sent < wire_size;) {
		size_t piece = 1 + (size_t)rand_r(&seed) % (rand_r(&seed) % 4 ? 9 : 60000);
		piece = MIN(piece, wire_size - sent);
		assert_int_equal(write_full(agent, wire + sent, piece), 0);
		sent += piece;
		while (next() == VMFORK_STREAM_STDOUT)
			for (size_t i = 0; i < size; i++)
				assert_int_equal(((const unsigned char *)data)[i], seen++ % 251);
	}
	assert_int_equal(seen, total);
}

static void input_stops_at_the_window_until_it_is_acknowledged(void **state)
{
	(void)state;
	for (size_t sent = 0; sent < AGENT_STDIN_WINDOW; sent += AGENT_MAX_PAYLOAD) {
		assert_int_equal(vmfork_stream_write(stream, input, sizeof(input)),
				 AGENT_MAX_PAYLOAD);
		agent_expects(AGENT_STDIN, input, AGENT_MAX_PAYLOAD);
	}
	assert_int_equal(vmfork_stream_write(stream, "x", 1), 0);

	agent_sends(AGENT_STDIN_ACK, &(uint32_t){ 2 }, 4);
	assert_int_equal(next(), VMFORK_STREAM_AGAIN);
	assert_int_equal(vmfork_stream_write(stream, "abc", 3), 2);
	agent_expects(AGENT_STDIN, "ab", 2);
}

static void the_end_of_input_is_sent_once_and_never_by_accident(void **state)
{
	(void)state;
	assert_int_equal(vmfork_stream_write(stream, "", 0), 0);
	assert_int_equal(vmfork_stream_resize(stream, 24, 80, NULL), 0);
	vmfork_stream_end_input(stream);
	vmfork_stream_end_input(stream);
	assert_int_equal(vmfork_stream_write(stream, "x", 1), 0);
	assert_int_equal(vmfork_stream_signal(stream, 0, NULL), -EINVAL);
	assert_int_equal(vmfork_stream_signal(stream, SIGINT, NULL), 0);

	agent_expects(AGENT_RESIZE, (uint16_t[]){ 24, 80 }, 4);
	agent_expects(AGENT_STDIN, "", 0);
	agent_expects(AGENT_SIGNAL, &(uint32_t){ SIGINT }, 4);
}

static void a_guest_that_does_not_read_blocks_nothing_and_loses_nothing(void **state)
{
	(void)state;
	int fd = vmfork_stream_fd(stream);
	assert_int_equal(setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){ 4096 }, sizeof(int)), 0);
	size_t expected = 8 + vmfork_stream_write(stream, input, sizeof(input));
	assert_int_equal(vmfork_stream_events(stream), POLLIN | POLLOUT);
	assert_int_equal(vmfork_stream_room(stream), 0);

	int status;
	while ((status = vmfork_stream_signal(stream, SIGINT, NULL)) == 0)
		expected += 12;
	assert_int_equal(status, -ENOBUFS);
	vmfork_stream_end_input(stream);
	expected += 8;

	for (ssize_t got; (got = recv(agent, input, sizeof(input), MSG_DONTWAIT)) > 0;) {
		expected -= (size_t)got;
		vmfork_stream_flush(stream);
	}
	assert_int_equal(expected, 0);
	assert_int_equal(vmfork_stream_events(stream), POLLIN);
}

static void the_exit_is_read_even_after_input_has_bounced(void **state)
{
	(void)state;
	vmfork_stream_write(stream, "unread", 6);
	agent_sends(AGENT_STDOUT, "bye", 3);
	agent_sends(AGENT_EXIT, (uint32_t[]){ 0, 0 }, 8);
	close_fd(&agent);

	vmfork_stream_write(stream, "late", 4);
	expect_output(VMFORK_STREAM_STDOUT, "bye");
	assert_int_equal(next(), VMFORK_STREAM_EXIT);
	assert_false(vmfork_stream_timed_out(stream));
}

static void a_close_before_the_exit_is_an_error(void **state)
{
	(void)state;
	agent_sends(AGENT_STDOUT, "half", 4);
	close_fd(&agent);
	expect_output(VMFORK_STREAM_STDOUT, "half");

	struct vmfork_error *error;
	assert_int_equal(vmfork_stream_read(stream, &data, &size, &error), -ECONNRESET);
	assert_non_null(strstr(vmfork_error_message(error), "was lost"));
	vmfork_error_free(error);
}

static void a_newer_agents_frames_are_skipped(void **state)
{
	(void)state;
	agent_sends(79, "future", 6);
	agent_sends(AGENT_EXIT, (uint32_t[]){ 3, 2, 99 }, 12);
	assert_int_equal(next(), VMFORK_STREAM_EXIT);
	assert_int_equal(vmfork_stream_exit_status(stream), 3);
	assert_false(vmfork_stream_timed_out(stream));
}

static void a_guest_that_lies_breaks_the_stream_for_good(void **state)
{
	const uint32_t lies[][4] = {
		{ AGENT_STDOUT, AGENT_MAX_PAYLOAD + 1 },
		{ AGENT_STDOUT, UINT32_MAX },
		{ AGENT_STDIN_ACK, 4, 1 },
		{ AGENT_STDIN_ACK, 0 },
		{ AGENT_EXIT, 8, 256 },
		{ AGENT_EXIT, 4 },
	};
	for (size_t i = 0; i < ARRAY_SIZE(lies); i++) {
		assert_int_equal(write_full(agent, lies[i], sizeof(lies[i])), 0);
		agent_sends(AGENT_EXIT, (uint32_t[]){ 0, 0 }, 8);
		assert_int_equal(next(), -EPROTO);
		assert_int_equal(next(), -EPROTO);
		close_stream(state);
		open_stream(state);
	}
}

static void a_session_is_detached_after_its_output_when_asked(void **state)
{
	(void)state;
	assert_int_equal(vmfork_stream_detach(stream, NULL), 0);
	agent_expects(AGENT_DETACH, &(uint32_t){ 0 }, 4);
	agent_sends(AGENT_STDOUT, "out", 3);
	agent_sends(AGENT_DETACHED, &(uint32_t){ 0 }, 4);
	close_fd(&agent);

	expect_output(VMFORK_STREAM_STDOUT, "out");
	assert_int_equal(next(), VMFORK_STREAM_DETACHED);
	assert_int_equal(next(), VMFORK_STREAM_DETACHED);
	assert_int_equal(vmfork_stream_exit_status(stream), -EBUSY);
}

static void a_detachment_that_nobody_asked_for_is_an_error(void **state)
{
	agent_sends(AGENT_DETACHED, &(uint32_t){ AGENT_DETACHED_TAKEN_OVER }, 4);
	assert_int_equal(next(), -ECANCELED);
	close_stream(state);

	open_stream(state);
	agent_sends(AGENT_DETACHED, &(uint32_t){ 0 }, 4);
	assert_int_equal(next(), -EPROTO);
}

#define test(name) cmocka_unit_test_setup_teardown(name, open_stream, close_stream)

int main(void)
{
	const struct CMUnitTest tests[] = {
		test(output_arrives_in_order_and_then_the_exit),
		test(frames_survive_being_cut_anywhere),
		test(input_stops_at_the_window_until_it_is_acknowledged),
		test(the_end_of_input_is_sent_once_and_never_by_accident),
		test(a_guest_that_does_not_read_blocks_nothing_and_loses_nothing),
		test(the_exit_is_read_even_after_input_has_bounced),
		test(a_close_before_the_exit_is_an_error),
		test(a_newer_agents_frames_are_skipped),
		test(a_guest_that_lies_breaks_the_stream_for_good),
		test(a_session_is_detached_after_its_output_when_asked),
		test(a_detachment_that_nobody_asked_for_is_an_error),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
