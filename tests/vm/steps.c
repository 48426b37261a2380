/*
 * Preloaded into a daemon, this counts its steps: the calls by which it changes the store, or
 * speaks to another process. It holds every thread back from a chosen step on, so that a test can
 * cause a fault just there. crash.py shares the counts, through the file that TEST_STEPS
 * names.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

static struct {
	atomic_uint taken;
	atomic_uint finished;
	atomic_uint hold_at; /* From 1, or 0 for none. */
	char thread[16];     /* Unless it is empty, only threads of this name take steps. */
} *steps;

__attribute__((constructor)) static void share(void)
{
	const char *path = getenv("TEST_STEPS");
	int fd = path ? open(path, O_RDWR) : -1;

	steps = mmap(NULL, sizeof(*steps), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (steps == MAP_FAILED)
		abort();
	close(fd);
	unsetenv("LD_PRELOAD");
}

static bool take_step(void)
{
	char name[sizeof(steps->thread)];
	if (steps->thread[0] && (prctl(PR_GET_NAME, name) < 0 || strcmp(name, steps->thread) != 0))
		return false;

	unsigned step = ++steps->taken;
	for (unsigned hold_at; (hold_at = steps->hold_at) && step >= hold_at;)
		poll(NULL, 0, 1);
	return true;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
#define STEP(type, name, parameters, ...)                                                          \
	type name parameters                                                                       \
	{                                                                                          \
		bool counts = take_step();                                                         \
		type result = ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))(__VA_ARGS__);          \
		steps->finished += counts;                                                         \
		return result;                                                                     \
	}

STEP(int, mkdirat, (int a, const char *b, mode_t c), a, b, c)
STEP(int, linkat, (int a, const char *b, int c, const char *d, int e), a, b, c, d, e)
STEP(int, unlinkat, (int a, const char *b, int c), a, b, c)
STEP(int, renameat, (int a, const char *b, int c, const char *d), a, b, c, d)
STEP(int, renameat2, (int a, const char *b, int c, const char *d, unsigned e), a, b, c, d, e)
STEP(int, ftruncate64, (int a, off64_t b), a, b)
STEP(int, fchmod, (int a, mode_t b), a, b)
STEP(int, fchmodat, (int a, const char *b, mode_t c, int d), a, b, c, d)
STEP(int, futimens, (int a, const struct timespec b[2]), a, b)
STEP(int, fsync, (int a), a)
STEP(int, sync_file_range, (int a, off64_t b, off64_t c, unsigned d), a, b, c, d)
STEP(ssize_t, sendmsg, (int a, const struct msghdr *b, int c), a, b, c)
STEP(int, pidfd_send_signal, (int a, int b, siginfo_t *c, unsigned d), a, b, c, d)
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
