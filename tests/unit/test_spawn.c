/* Starting other programs: base/spawn.h, and base/tool.h on top of it. */
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/tool.h"
#include "base/util.h"

#include <cmocka.h>

#define SHELL(script) ((const char *const[]){ "sh", "-c", script, NULL })
#define SELF (&(struct peer){ geteuid() })

static const char *output_of(struct spawn spawn)
{
	static char text[256];
	auto_fd int output = memfd_create("output", MFD_CLOEXEC);
	int status;

	spawn.env = (const char *const *)environ;
	spawn.output = spawn.errors = output;
	pid_t pid = spawn_start(&spawn);
	assert_true(pid > 0);
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_true(pread_text(output, text, sizeof(text)));
	return text;
}

static void a_missing_program_is_an_errno_and_leaves_no_child(void **state)
{
	(void)state;
	struct error err;
	struct tool tool = { (const char *[]){ "vmfork-no-such-program", NULL } };
	assert_int_equal(tool_run(SELF, &tool, &err), -ENOTSUP);
	assert_non_null(strstr(err.message, "is it installed?"));
	assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
}

static void descriptors_may_swap_numbers_and_the_rest_are_closed(void **state)
{
	(void)state;
	auto_fd int first = open("/dev/null", O_RDONLY), second = open("/dev/zero", O_RDONLY);
	auto_fd int stray = fcntl(first, F_DUPFD, 50);
	struct spawn spawn = { SHELL("cd /proc/$$/fd; readlink 3 4 50"),
			       .fds = (int[]){ second, first }, 2 };
	assert_string_equal(output_of(spawn), "/dev/zero\n/dev/null\n");
	spawn.inherits_fds = true;
	assert_string_equal(output_of(spawn), "/dev/zero\n/dev/null\n/dev/null\n");
}

static void a_detached_child_inherits_no_signal_settings(void **state)
{
	(void)state;
	sigset_t blocked, after;
	sigemptyset(&blocked);
	sigaddset(&blocked, SIGUSR1);
	sigprocmask(SIG_BLOCK, &blocked, NULL);
	(void)signal(SIGUSR2, SIG_IGN);

	const char *const argv[] = { "grep", "-cE", "^Sig(Blk|Ign):\t0+$", "/proc/self/status",
				     NULL };
	assert_string_equal(output_of((struct spawn){ argv }), "1\n");
	assert_string_equal(output_of((struct spawn){ argv, .is_detached = true }), "2\n");

	sigprocmask(SIG_UNBLOCK, &blocked, &after);
	assert_true(sigismember(&after, SIGUSR1) && !sigismember(&after, SIGTERM));
	assert_true(signal(SIGUSR2, SIG_DFL) == SIG_IGN);
}

static void only_the_child_changes_user(void **state)
{
	(void)state;
	if (geteuid() != 0)
		skip();
	struct peer user = { 1234, 1235, 1, { 1236 } };
	assert_string_equal(output_of((struct spawn){ SHELL("id -u; id -G"), .user = &user }),
			    "1234\n1235 1236\n");
	assert_int_equal(geteuid(), 0);
}

static void a_tool_fails_with_its_last_line(void **state)
{
	(void)state;
	struct error err;
	struct tool tool = { SHELL("echo first; echo last >&2; exit 2"), .worst_status = 1 };
	assert_int_equal(tool_run(SELF, &tool, &err), -EINVAL);
	assert_string_equal(err.message, "last");
}

static void a_tool_is_killed_when_a_pipe_hangs_up(void **state)
{
	(void)state;
	struct error err;
	int ends[2];
	assert_int_equal(pipe2(ends, O_CLOEXEC), 0);

	/* The client is still there. */
	struct tool tool = { SHELL("true"), .client = &ends[0] };
	assert_int_equal(tool_run(SELF, &tool, &err), 0);

	close(ends[1]);
	tool.argv = (const char *[]){ "sleep", "1000", NULL };
	assert_int_equal(tool_run(SELF, &tool, &err), -ECONNRESET);
	assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
	close(ends[0]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_missing_program_is_an_errno_and_leaves_no_child),
		cmocka_unit_test(descriptors_may_swap_numbers_and_the_rest_are_closed),
		cmocka_unit_test(a_detached_child_inherits_no_signal_settings),
		cmocka_unit_test(only_the_child_changes_user),
		cmocka_unit_test(a_tool_fails_with_its_last_line),
		cmocka_unit_test(a_tool_is_killed_when_a_pipe_hangs_up),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
