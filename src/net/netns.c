#include "net/netns.h"

#include <fcntl.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/process.h"
#include "base/util.h"

#define OWN_NAMESPACE "/proc/thread-self/ns/net"
#define NEW_NAMESPACE (-2)

static struct {
	bool is_privileged; /* A thread may leave the host's namespace, and return. */
	int hub;
	struct error failure; /* Why there is neither. */
} spaces = { .hub = NETNS_HOST };

/* Opens `path` in `space`, or without a path a socket. */
struct errand {
	int space;
	const char *path;
	int flags, domain, protocol;
	int fd, failure;
};

static void do_errand(struct errand *errand, bool has_entered)
{
	int flags = errand->flags | O_CLOEXEC;

	if (has_entered)
		errand->fd = errand->path ? open(errand->path, flags)
					  : socket(errand->domain, flags, errand->protocol);
	errand->failure = errno;
}

static void run_in_thread(struct errand *errand)
{
	int space = errand->space;
	auto_fd int home = open(OWN_NAMESPACE, O_RDONLY | O_CLOEXEC);

	do_errand(errand, home >= 0 && (space < 0 ? unshare(CLONE_NEWNET)
						  : setns(space, CLONE_NEWNET)) == 0);
	/* Nothing that this thread would do next is safe in a guest's namespace. */
	if (home >= 0 && setns(home, CLONE_NEWNET) < 0)
		abort();
}

static bool enter_with_owner(int space)
{
	auto_fd int owner = ioctl(space, NS_GET_USERNS);
	return owner >= 0 && setns(owner, CLONE_NEWUSER) == 0 && setns(space, CLONE_NEWNET) == 0;
}

static int child_main(void *argument)
{
	struct errand *errand = argument;

	do_errand(errand, errand->space < 0 ? unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0
					    : enter_with_owner(errand->space));
	return 0;
}

/* A thread cannot enter a user namespace. A child that shares its descriptors can. */
static void run_in_child(struct errand *errand)
{
	pid_t pid;

	if (process_vfork(child_main, errand, CLONE_FILES, -1, &pid) < 0)
		errand->failure = errno;
	else
		TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
}

static int run(struct errand errand)
{
	errand.fd = -1;
	if (errand.space == NETNS_HOST)
		do_errand(&errand, true);
	else
		(spaces.is_privileged ? run_in_thread : run_in_child)(&errand);
	errno = errand.failure;
	return errand.fd;
}

int netns_socket(int space, int domain, int type, int protocol)
{
	return run((struct errand){ space, NULL, type, domain, protocol });
}

int netns_open(int space, const char *path, int flags)
{
	return run((struct errand){ space, path, flags });
}

int netns_hub(void)
{
	return spaces.hub;
}

int netns_check(struct error *err)
{
	if (!spaces.failure.code)
		return 0;
	*err = spaces.failure;
	return error_result(err);
}

int netns_create(struct error *err)
{
	if (netns_check(err) < 0)
		return error_result(err);
	int space = netns_open(NEW_NAMESPACE, OWN_NAMESPACE, O_RDONLY);
	return space < 0 ? error_errno(err, "making a network namespace") : space;
}

void netns_init(void)
{
	auto_fd int home = open(OWN_NAMESPACE, O_RDONLY | O_CLOEXEC);

	spaces.is_privileged = setns(home, CLONE_NEWNET) == 0;
	if (spaces.is_privileged)
		return;
	if (geteuid() == 0) {
		error_format(&spaces.failure, EPERM,
			     "a network needs a daemon that is root to have CAP_NET_ADMIN and "
			     "CAP_SYS_ADMIN; use --network none");
		return;
	}

	/* Some hosts let a user make the namespaces, and then do nothing in them. */
	auto_fd int hub = netns_open(NEW_NAMESPACE, OWN_NAMESPACE, O_RDONLY);
	auto_fd int trial = hub < 0 ? -1 : netns_socket(hub, AF_INET, SOCK_DGRAM, 0);
	if (trial >= 0)
		spaces.hub = take_fd(&hub);
	else
		error_format(&spaces.failure, EPERM,
			     "a network needs root, or the right to make user namespaces (%s); "
			     "use --network none",
			     strerrordesc_np(errno));
}
