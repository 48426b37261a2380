#include "signals.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "child.h"
#include "loop.h"
#include "shutdown.h"
#include "support.h"

static struct watch signals = { .fd = -1 };

static void on_signal(void *unused)
{
	struct signalfd_siginfo info;
	(void)unused;

	if (read(signals.fd, &info, sizeof(info)) != sizeof(info))
		return;

	switch (info.ssi_signo) {
	case SIGCHLD:
		children_reap();
		break;
	/* What busybox's reboot, halt and poweroff send to PID 1. */
	case SIGTERM:
	case SIGUSR1:
	case SIGUSR2:
		if (getpid() == 1)
			shutdown_begin(SHUTDOWN_DEFAULT_GRACE_MS);
		else if (info.ssi_signo == SIGTERM && info.ssi_pid == 1)
			shutdown_follow_init();
		break;
	default:
		break;
	}
}

void signals_watch(void)
{
	sigset_t all;
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);

	watch_close(&signals);
	signals = (struct watch){ signalfd(-1, &all, SFD_NONBLOCK | SFD_CLOEXEC), on_signal };
	if (signals.fd < 0)
		die("creating a signalfd");
	watch_set(&signals, EPOLLIN);
}
