/* vmfork-vmm: runs one VM. It opens nothing: vmforkd hands it every descriptor that it needs. */
#include <signal.h>
#include <sys/stat.h>

#include "base/util.h"
#include "memory/full_store.h"
#include "vmm/control.h"
#include "vmm/filter.h"

static struct vmm vmm;
static struct control control;

static void fail(const char *reason)
{
	control_tell_starter(&control, reason);
	vmm_fail(&vmm, reason);
}

/* The first process of a PID namespace ignores a signal that it has no handler for. */
static void on_termination(int signal)
{
	(void)signal;
	fail("its VMM was killed by signal 15 (Terminated)");
}

/* The access is made again on return. */
static void on_memory_fault(int signal)
{
	(void)signal;
	if (!full_store_wait())
		fail("its memory file failed");
}

static _Noreturn void run(void)
{
	for (;;) {
		/* While the VM is paused, its devices' events wait. */
		uint32_t events;
		struct watch *watch =
			loop_next(vmm.running ? vmm.host.loop : control.loop.fd, -1, &events);
		if (!watch)
			continue;

		pthread_mutex_lock(&vmm.lock);
		watch->ready(watch, events);
		pthread_mutex_unlock(&vmm.lock);
	}
}

int main(void)
{
	struct stat status;
	if (fstat(VMM_START_FD, &status) < 0 || !S_ISSOCK(status.st_mode)) {
		(void)fputs("vmfork-vmm: only vmforkd starts this program; see vmctl --help\n",
			    stderr);
		return EXIT_FAILURE;
	}

	struct error err;
	(void)signal(SIGPIPE, SIG_IGN);
	sigaction(SIGTERM, &(struct sigaction){ .sa_handler = on_termination }, NULL);
	sigaction(SIGBUS, &(struct sigaction){ .sa_handler = on_memory_fault }, NULL);
	pthread_mutex_init(&vmm.lock, NULL);
	vmm.host.loop = loop_create(&err);
	if (vmm.host.loop < 0 || control_init(&control, &vmm, VMM_START_FD, &err) < 0 ||
	    filter_start(fail, &err) < 0) {
		(void)fprintf(stderr, "vmfork-vmm: %s\n", err.message);
		return EXIT_FAILURE;
	}
	run();
}
