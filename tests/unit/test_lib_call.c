/* Calls and their options, against a daemon played by the test. */
#include <fcntl.h>
#include <poll.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <cmocka.h>

#include "base/io.h"
#include "base/util.h"
#include "lib/store.h"
#include "wire/daemon_protocol.h"
#include "wire/file_tree.h"

#define OK "{\"result\":{}}\n"

static char dir_path[32];
static int dir, listener, peer, descriptors_before;
static struct vmfork_store *store;
static struct vmfork_result *result;
static struct vmfork_error *error;

static int count_descriptors(void)
{
	int count = 0;
	for (int fd = 0; fd < 256; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

/* The store starts with a connection, so that a blocking call can find its answer waiting. */
static int open_store(void **state)
{
	(void)state;
	descriptors_before = count_descriptors();
	memcpy(dir_path, "/tmp/vmfork-test-XXXXXX", sizeof("/tmp/vmfork-test-XXXXXX"));
	assert_non_null(mkdtemp(dir_path));
	dir = open(dir_path, O_PATH | O_CLOEXEC);
	listener = unix_listen(dir, DAEMON_SOCKET, SOCK_STREAM | SOCK_NONBLOCK);

	struct vmfork_open_options options = { sizeof(options), 0, dir_path, 30000 };
	assert_int_equal(vmfork_open(&options, &store, NULL), 0);
	int pair[2];
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
	store->idle_connection = pair[0];
	peer = pair[1];
	return 0;
}

static int close_store(void **state)
{
	(void)state;
	vmfork_result_free(take_ptr(result));
	vmfork_close(store);
	unlinkat(dir, DAEMON_SOCKET, 0);
	rmdir(dir_path);
	close_fd(&peer);
	close_fd(&listener);
	close_fd(&dir);
	assert_int_equal(count_descriptors(), descriptors_before);
	return 0;
}

static void reply(int connection, const char *text)
{
	assert_int_equal(write_full(connection, text, strlen(text)), 0);
}

static void assert_failed(int status, int code, const char *saying)
{
	assert_int_equal(status, -code);
	if (!strstr(vmfork_error_message(error), saying))
		fail_msg("\"%s\" is missing from: %s", saying, vmfork_error_message(error));
	vmfork_error_free(take_ptr(error));
}

/* `params` is written with ' for ". */
static void assert_request(const char *method, const char *params)
{
	char line[1024] = "";
	assert_true(read(peer, line, sizeof(line) - 1) > 0);
	assert_string_equal(line + strcspn(line, "\n"), "\n");

	auto_free char *text = strdup(params);
	for (char *quote; (quote = strchr(text, '\''));)
		*quote = '"';
	auto_json json_t *sent = json_loads(line, 0, NULL);
	auto_json json_t *expected = json_pack("{ss si ss so}", "jsonrpc", "2.0", "id", 1, "method",
					       method, "params", json_loads(text, 0, NULL));
	if (!json_equal(sent, expected))
		fail_msg("unexpected request: %s", line);
}

static struct vmfork_request *start(const char *params, uint64_t timeout_ms)
{
	struct vmfork_request_options options = { sizeof(options), .timeout_ms = timeout_ms };
	struct vmfork_request *request = NULL;
	assert_int_equal(vmfork_request_start(store, "m", params, &options, &request, NULL), 0);
	return request;
}

static int finish(struct vmfork_request *request)
{
	int status = vmfork_request_wait(request, NULL, &error);
	vmfork_request_free(request);
	return status;
}

static void a_result_has_its_json_warnings_and_descriptor(void **state)
{
	(void)state;
	const char line[] = "{\"result\":{\"id\":\"a\",\"ms\":0.1,\"warnings\":[\"slow\"]}}\n";
	assert_int_equal(send_with_fds(peer, line, strlen(line), &dir, 1), 0);
	assert_int_equal(vmfork_call(store, "vm.logs", "{\n\"vm\": \"a\"\n}", &result, NULL), 0);
	assert_request("vm.logs", "{'vm':'a'}");

	assert_string_equal(vmfork_result_json(result),
			    "{\"id\":\"a\",\"ms\":0.1,\"warnings\":[\"slow\"]}");
	assert_string_equal(vmfork_result_string(result, "id"), "a");
	assert_string_equal(vmfork_result_warning(result, 0), "slow");
	assert_null(vmfork_result_warning(result, 1));
	auto_fd int fd = vmfork_result_take_fd(result);
	assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
	assert_int_equal(vmfork_result_take_fd(result), -EBADF);
}

static void the_daemons_errors_become_errnos(void **state)
{
	(void)state;
	const struct rpc_error cases[] = {
		{ 1, ENOENT }, { -32602, EINVAL }, { 6, ENOSPC }, { 4242, EIO }, { -32601, EPROTO },
	};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		dprintf(peer, "{\"error\":{\"code\":%d,\"message\":\"100%%s\"}}\n",
			cases[i].rpc_code);
		assert_failed(vmfork_call(store, "m", NULL, &result, &error), cases[i].errno_code,
			      "100%s");
		assert_null(result);
	}
}

static void a_command_that_cannot_start_has_an_exit_status(void **state)
{
	(void)state;
	reply(peer, "{\"error\":{\"code\":9,\"message\":\"no\",\"data\":{\"exit_status\":127}}}\n");
	int status = vmfork_exec(store, "a", (const char *[]){ "x", "", NULL }, NULL, NULL, &error);
	assert_int_equal(vmfork_error_exit_status(error), 127);
	assert_failed(status, ENOEXEC, "no");
	assert_request("vm.exec", "{'vm':'a','command':['x','']}");
}

static void typed_calls_send_only_what_was_set(void **state)
{
	(void)state;
	reply(peer, OK);
	assert_int_equal(vmfork_fork(store, "a", NULL, NULL, NULL), 0);
	assert_request("vm.fork", "{'vm':'a'}");

	assert_int_equal(chdir("/"), 0);
	struct vmfork_run_options run = {
		.size = sizeof(run),
		.flags = VMFORK_RUN_AUTO_REMOVE,
		.rootfs = "root",
		.labels = (const char *[]){ "a=b=c", "bare", NULL },
		.memory = 8 * GIB,
	};
	reply(peer, OK);
	assert_int_equal(vmfork_run(store, &run, NULL, NULL), 0);
	assert_request("vm.run", "{'rootfs':'/root','labels':{'a':'b=c','bare':''},"
				 "'memory':8589934592,'auto_remove':true}");
}

static void options_may_be_older_or_newer_than_the_library(void **state)
{
	(void)state;
	struct {
		struct vmfork_fork_options known;
		uint64_t future;
	} options = { { offsetof(struct vmfork_fork_options, count), .name = "n", .count = 2 } };
	reply(peer, OK);
	assert_int_equal(vmfork_fork(store, "a", &options.known, NULL, NULL), 0);
	assert_request("vm.fork", "{'vm':'a','name':'n'}");

	options.known.size = sizeof(options);
	reply(peer, OK);
	assert_int_equal(vmfork_fork(store, "a", &options.known, NULL, NULL), 0);
	assert_request("vm.fork", "{'vm':'a','name':'n','count':2}");

	options.future = 1;
	assert_failed(vmfork_fork(store, "a", &options.known, NULL, &error), ENOTSUP, "upgrade");
	options.future = 0;
	options.known.flags = 1U << 31;
	assert_failed(vmfork_fork(store, "a", &options.known, NULL, &error), ENOTSUP, "upgrade");
	options.known.size = 0;
	assert_failed(vmfork_fork(store, "a", &options.known, NULL, &error), EINVAL, "sizeof");
}

static void bad_arguments_are_named_and_never_sent(void **state)
{
	(void)state;
	assert_failed(vmfork_pause(store, "\xff", NULL, &error), EINVAL,
		      "vm \"\xff\" is not UTF-8");
	const char *command[] = { "echo", "caf\xe9", NULL };
	assert_failed(vmfork_exec(store, "a", command, NULL, NULL, &error), EINVAL,
		      "item 2 of command");
	struct vmfork_run_options run = { sizeof(run), .rootfs = "" };
	assert_failed(vmfork_run(store, &run, NULL, &error), EINVAL, "rootfs is empty");
	assert_failed(vmfork_call(store, "m", "{", NULL, &error), EINVAL, "not JSON");
	assert_failed(vmfork_call(store, "m", "[]", NULL, &error), EINVAL, "not a JSON object");

	auto_free char *huge = calloc(1, DAEMON_MAX_REQUEST + 1);
	memset(huge, 'x', DAEMON_MAX_REQUEST);
	assert_failed(vmfork_pause(store, huge, NULL, &error), EINVAL, "limit of 4 MiB");
	assert_int_equal(wait_for(peer, POLLIN, 0), -1);
}

static void a_large_call_moves_in_steps_that_never_block(void **state)
{
	(void)state;
	char *text;
	assert_true(asprintf(&text, "{\"result\":{\"pad\":\"%*s\"}}\n", (int)MIB, "") > 0);
	auto_free char *line = text;
	struct vmfork_request *request = start(line, 0);

	char chunk[8192];
	for (ssize_t got = 1; got <= 1 || chunk[got - 1] != '\n';) {
		assert_true((got = read(peer, chunk, sizeof(chunk))) > 0);
		assert_int_equal(vmfork_step(store, NULL), 0);
	}
	for (size_t sent = 0, size = strlen(line); sent < size; sent += sizeof(chunk)) {
		assert_false(vmfork_request_done(request));
		assert_int_equal(write_full(peer, line + sent, MIN(sizeof(chunk), size - sent)), 0);
		while (wait_for(vmfork_fd(store), POLLIN, 0) == 0)
			assert_int_equal(vmfork_step(store, NULL), 0);
	}
	assert_true(vmfork_request_done(request));
	assert_int_equal(vmfork_request_wait(request, &result, NULL), 0);
	assert_int_equal(strlen(vmfork_result_string(result, "pad")), MIB);
	assert_failed(finish(request), EALREADY, "taken");
}

static void a_slow_request_holds_up_no_other(void **state)
{
	(void)state;
	struct vmfork_request *slow = start(NULL, 0), *quick = start(NULL, 0);
	auto_fd int second = accept(listener, NULL, NULL);
	reply(second, OK);
	assert_int_equal(finish(quick), 0);
	assert_false(vmfork_request_done(slow));
	reply(peer, OK);
	assert_int_equal(finish(slow), 0);
}

static void a_late_answer_is_not_taken_for_the_next(void **state)
{
	(void)state;
	struct vmfork_request *request = start(NULL, 1);
	assert_true(vmfork_deadline(store) <= now_ns() + NS_PER_MS);
	assert_failed(finish(request), ETIMEDOUT, "in time");
	assert_true(vmfork_deadline(store) == VMFORK_NO_DEADLINE);
	assert_int_equal(send(peer, OK, strlen(OK), MSG_NOSIGNAL), -1);
}

static void a_restarted_daemon_is_reached_behind_the_same_descriptor(void **state)
{
	(void)state;
	int fd = vmfork_fd(store);
	close_fd(&peer);
	struct vmfork_request *request = start(NULL, 0);
	peer = accept(listener, NULL, NULL);
	reply(peer, OK);
	assert_int_equal(wait_for(fd, POLLIN, 0), 0);
	assert_int_equal(finish(request), 0);
}

static void a_call_that_was_delivered_is_never_repeated(void **state)
{
	(void)state;
	struct vmfork_request *request = start("{}", 0);
	assert_request("m", "{}");
	close_fd(&peer);
	assert_failed(finish(request), ECONNRESET, DAEMON_LOG);
	assert_int_equal(accept(listener, NULL, NULL), -1);
}

static void a_call_that_was_never_read_goes_to_the_next_daemon(void **state)
{
	(void)state;
	struct vmfork_request *request = start("{}", 0);
	close_fd(&peer);
	for (int i = 0; i < 2; i++) /* To connect, and to send. */
		assert_true(vmfork_step(store, NULL) >= 0);
	peer = accept(listener, NULL, NULL);
	assert_request("m", "{}");
	reply(peer, OK);
	assert_int_equal(finish(request), 0);
}

static void so_does_one_that_could_not_be_sent(void **state)
{
	(void)state;
	auto_free char *params = NULL;
	assert_true(asprintf(&params, "{\"a\":\"%0*d\"}", (int)MIB, 0) > 0);
	struct vmfork_request *request = start(params, 0);
	close_fd(&peer);
	assert_true(vmfork_step(store, NULL) >= 0);
	peer = accept(listener, NULL, NULL);
	assert_true(peer >= 0);
	assert_false(vmfork_request_done(request));
	vmfork_request_free(request);
}

static void a_missing_daemon_is_told_apart_from_a_missing_vm(void **state)
{
	(void)state;
	close_fd(&peer);
	close_fd(&listener);
	assert_failed(vmfork_pause(store, "a", NULL, &error), ECONNREFUSED, dir_path);
	unlinkat(dir, DAEMON_SOCKET, 0);
	assert_failed(vmfork_pause(store, "a", NULL, &error), ECONNREFUSED, dir_path);
}

static void a_garbled_answer_is_an_error_and_leaks_nothing(void **state)
{
	(void)state;
	assert_int_equal(send_with_fds(peer, "{]\n", 3, (int[]){ dir, dir }, 2), 0);
	assert_failed(vmfork_call(store, "m", NULL, NULL, &error), EPROTO, "not JSON");
}

/* Answers the next call with a socket, at whose other end a child sends or receives `path`. */
static void serve_copy(bool send, const char *path)
{
	int pair[2];
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
	auto_fd int host = pair[0], guest = pair[1];
	assert_int_equal(send_with_fds(peer, OK, strlen(OK), &host, 1), 0);
	if (fork() == 0) {
		struct error err;
		close_fd(&host);
		_exit(send ? file_tree_send(guest, path, &err)
			   : file_tree_receive(guest, path, NULL, &err));
	}
}

static void a_file_is_copied_in_and_out_over_the_passed_socket(void **state)
{
	(void)state;
	assert_int_equal(chdir(dir_path), 0);
	auto_fd int file = open("sent", O_WRONLY | O_CREAT, 0600);
	reply(file, "content");

	serve_copy(false, "inside");
	assert_int_equal(vmfork_copy_in(store, "a", "sent", "/inside", NULL, NULL), 0);
	assert_request("vm.put", "{'vm':'a','path':'/inside'}");
	serve_copy(true, "inside");
	assert_int_equal(vmfork_copy_out(store, "a", "/inside", "back", NULL, NULL), 0);
	assert_request("vm.get", "{'vm':'a','path':'/inside'}");
	serve_copy(true, "absent");
	assert_failed(vmfork_copy_out(store, "a", "/absent", "back", NULL, &error), ENOENT,
		      "absent");
	while (wait(NULL) > 0)
		continue;

	char text[16] = "";
	auto_fd int back = open("back", O_RDONLY);
	assert_int_equal(read(back, text, sizeof(text) - 1), strlen("content"));
	assert_string_equal(text, "content");
	assert_int_equal(unlink("sent") | unlink("inside") | unlink("back") | chdir("/"), 0);
}

static void closing_the_store_cancels_its_requests(void **state)
{
	(void)state;
	struct vmfork_request *request = start(NULL, 0);
	vmfork_close(take_ptr(store));
	assert_failed(finish(request), ECANCELED, "given up");
}

static void a_forked_child_may_free_everything_and_use_nothing(void **state)
{
	(void)state;
	struct vmfork_request *request = start(NULL, 0);
	pid_t child = fork();
	if (child == 0) {
		bool refused = vmfork_step(store, NULL) == -ECHILD;
		vmfork_request_free(request);
		vmfork_close(store);
		_exit(!refused);
	}
	int status;
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	reply(peer, OK);
	assert_int_equal(finish(request), 0);
}

#define test(name) cmocka_unit_test_setup_teardown(name, open_store, close_store)

int main(void)
{
	const struct CMUnitTest tests[] = {
		test(a_result_has_its_json_warnings_and_descriptor),
		test(the_daemons_errors_become_errnos),
		test(a_command_that_cannot_start_has_an_exit_status),
		test(typed_calls_send_only_what_was_set),
		test(options_may_be_older_or_newer_than_the_library),
		test(bad_arguments_are_named_and_never_sent),
		test(a_large_call_moves_in_steps_that_never_block),
		test(a_slow_request_holds_up_no_other),
		test(a_late_answer_is_not_taken_for_the_next),
		test(a_restarted_daemon_is_reached_behind_the_same_descriptor),
		test(a_call_that_was_delivered_is_never_repeated),
		test(a_call_that_was_never_read_goes_to_the_next_daemon),
		test(so_does_one_that_could_not_be_sent),
		test(a_missing_daemon_is_told_apart_from_a_missing_vm),
		test(a_garbled_answer_is_an_error_and_leaks_nothing),
		test(a_file_is_copied_in_and_out_over_the_passed_socket),
		test(closing_the_store_cancels_its_requests),
		test(a_forked_child_may_free_everything_and_use_nothing),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
