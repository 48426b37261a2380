/*
 * Linked into a VMM, this stands for a guest that has taken it over. SIGUSR2 tells it what to do:
 * the signal's value is a deed, plus 256 times an argument. hostile.py has the same list.
 */
#include <fcntl.h>
#include <linux/kvm.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "base/util.h"
#include "memory/guest_memory.h"

enum deed {
	BEHAVE,
	/* Of the next file that it is handed to write RAM to, until it is told to behave. */
	KEEP_DESCRIPTOR,
	KEEP_MAPPING,
	OPEN_FILE,
	MAKE_SOCKET,
	START_PROGRAM,
	FORK,
	SIGNAL_PROCESS,
	SIGNAL_THREAD,
	MAP_CODE,
	CREATE_VM,
	CREATE_RING,
	TAKE_MEMORY,
};

static volatile enum deed greed;
static int descriptor = -1;
static void *volatile mapping;

int __real_close(int fd);
int __wrap_close(int fd);
__typeof__(guest_memory_save) __real_guest_memory_save, __wrap_guest_memory_save;

int __wrap_close(int fd)
{
	return fd == descriptor ? 0 : __real_close(fd);
}

int __wrap_guest_memory_save(const struct guest_memory *memory, int fd,
			     const struct page_runs *runs, struct error *err)
{
	if (greed == KEEP_DESCRIPTOR)
		descriptor = fd;
	else if (greed == KEEP_MAPPING)
		mapping = mmap(NULL, 1, PROT_WRITE, MAP_SHARED, fd, 0);
	greed = BEHAVE;
	return __real_guest_memory_save(memory, fd, runs, err);
}

static long attempt(enum deed deed, int argument)
{
	switch (deed) {
	case BEHAVE:
		return mapping ? munmap(mapping, 1) : __real_close(take_fd(&descriptor));
	case OPEN_FILE:
		return open("/etc/passwd", O_RDONLY);
	case MAKE_SOCKET:
		return socket(AF_UNIX, SOCK_STREAM, 0);
	case START_PROGRAM:
		return execl("/bin/true", "true", NULL);
	case FORK:
		return syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
	case SIGNAL_PROCESS:
		return kill(argument, SIGKILL);
	case SIGNAL_THREAD:
		return tgkill(argument, argument, SIGKILL);
	case MAP_CODE:
		return (long)mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	case CREATE_VM:
		return ioctl(-1, KVM_CREATE_VM, 0);
	case CREATE_RING:
		return syscall(SYS_io_uring_setup, 0, NULL);
	case TAKE_MEMORY:
		return (long)mmap(NULL, (size_t)argument * MIB, PROT_WRITE,
				  MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	default:
		return greed = deed;
	}
}

static void obey(int signal, siginfo_t *info, void *context)
{
	(void)signal, (void)context;
	int saved = errno;
	attempt(info->si_int % 256, info->si_int / 256);
	errno = saved;
}

__attribute__((constructor)) static void listen_for_orders(void)
{
	sigaction(SIGUSR2, &(struct sigaction){ .sa_sigaction = obey, .sa_flags = SA_SIGINFO },
		  NULL);
}
