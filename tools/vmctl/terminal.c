#include "terminal.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <termios.h>

#include "base/util.h"
#include "output.h"

static const int caught[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGWINCH };
static const int not_fatal[] = { SIGCHLD, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH };

static struct termios cooked;
static volatile sig_atomic_t is_changed;

static struct sigaction inherited[ARRAY_SIZE(caught)];
static int queue[2] = { -1, -1 };
static volatile sig_atomic_t interruption;
static const volatile int *socket_to_cut;

struct winsize terminal_size(void)
{
	static const int streams[] = { STDOUT_FILENO, STDIN_FILENO, STDERR_FILENO };
	struct winsize size;
	for (size_t i = 0; i < ARRAY_SIZE(streams); i++)
		if (ioctl(streams[i], TIOCGWINSZ, &size) == 0)
			return size;
	return (struct winsize){ 0 };
}

void terminal_restore(void)
{
	if (is_changed)
		tcsetattr(STDIN_FILENO, TCSANOW, &cooked);
	is_changed = false;
}

static void restore_and_die(int number)
{
	terminal_restore();
	raise(number);
}

static bool would_kill(int number)
{
	for (size_t i = 0; i < ARRAY_SIZE(not_fatal); i++)
		if (not_fatal[i] == number)
			return false;
	struct sigaction current;
	return sigaction(number, NULL, &current) == 0 && current.sa_handler == SIG_DFL;
}

static bool change_modes(const struct termios *modes)
{
	struct sigaction action = { .sa_handler = restore_and_die, .sa_flags = SA_RESETHAND };
	for (int number = 1; number < NSIG; number++)
		if (would_kill(number))
			sigaction(number, &action, NULL);
	atexit(terminal_restore);

	is_changed = true;
	return TEMP_FAILURE_RETRY(tcsetattr(STDIN_FILENO, TCSANOW, modes)) == 0;
}

bool terminal_make_raw(void)
{
	if (tcgetattr(STDIN_FILENO, &cooked) < 0)
		return false;
	struct termios raw = cooked;
	cfmakeraw(&raw);
	return change_modes(&raw);
}

bool terminal_end_lines_at(char key)
{
	if (tcgetattr(STDIN_FILENO, &cooked) < 0)
		return false;
	struct termios modes = cooked;
	modes.c_cc[VEOL] = (cc_t)key;
	return change_modes(&modes);
}

static void enqueue(int number)
{
	int saved = errno;
	unsigned char byte = (unsigned char)number;
	(void)!write(queue[1], &byte, 1);
	if (number != SIGWINCH)
		interruption = number;
	if (number != SIGWINCH && socket_to_cut && shutdown(*socket_to_cut, SHUT_RDWR) < 0)
		signals_die_if_interrupted();
	errno = saved;
}

int signals_catch(void)
{
	if (pipe2(queue, O_CLOEXEC | O_NONBLOCK) < 0)
		return fail("creating a pipe: %s", strerror(errno));

	/* No SA_RESTART: a write to a stdout that nobody drains must not hold a signal back. */
	struct sigaction action = { .sa_handler = enqueue };
	for (size_t i = 0; i < ARRAY_SIZE(caught); i++) {
		sigaction(caught[i], NULL, &inherited[i]);
		bool may_stay_ignored = caught[i] == SIGHUP || socket_to_cut;
		if (!may_stay_ignored || inherited[i].sa_handler != SIG_IGN)
			sigaction(caught[i], &action, NULL);
	}
	return 0;
}

int signals_catch_to_cut(const volatile int *socket)
{
	socket_to_cut = socket;
	return signals_catch();
}

int signals_interruption(void)
{
	return interruption;
}

void signals_die_if_interrupted(void)
{
	if (interruption && signal(interruption, SIG_DFL) != SIG_ERR)
		(void)raise(interruption);
}

void signals_release(void)
{
	if (queue[0] < 0)
		return;
	for (size_t i = 0; i < ARRAY_SIZE(caught); i++)
		sigaction(caught[i], &inherited[i], NULL);
	close_fd(&queue[0]);
	close_fd(&queue[1]);
	socket_to_cut = NULL;
}

int signals_fd(void)
{
	return queue[0];
}

int signals_next(void)
{
	unsigned char byte;
	return read(queue[0], &byte, 1) == 1 ? byte : 0;
}
