#include "shutdown.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/reboot.h>

#include "base/io.h"
#include "base/util.h"
#include "cgroup.h"
#include "child.h"
#include "exec.h"
#include "folders.h"
#include "mounts.h"
#include "support.h"

#define SYSTEMD_POWER_OFF (SIGRTMIN + 4)

/* Limits on waiting for processes stuck in the kernel, clients that do not read, and the VMM. */
#define KILL_WAIT_MS 5000
#define DELIVER_WAIT_MS 2000
#define REPORT_WAIT_NS (10 * NS_PER_S)

static enum {
	RUNNING,
	AWAITING_SYSTEMD, /* It is stopping its units, and signals everything else after that. */
	AWAITING_MAIN,
	TERMINATING,
	KILLING,
	DELIVERING,
} phase;

static bool init_powers_off;

static void on_deadline(void *unused);
static struct timer deadline = { .handler = on_deadline };

/* A process of another init's, whose end brings the agent no SIGCHLD. */
static void on_stranger_exit(void *unused);
static struct watch stranger = { .fd = -1, .handler = on_stranger_exit };

static void on_stranger_exit(void *unused)
{
	(void)unused;
	watch_close(&stranger);
}

static void find_stranger(void)
{
	auto_dir DIR *proc = opendir("/proc");

	for (const struct dirent *entry; proc && stranger.fd < 0 && (entry = readdir(proc));) {
		uint64_t pid;
		if (!parse_number(entry->d_name, INT_MAX, &pid) || pid == 1 ||
		    (pid_t)pid == getpid() || folders_have_process((pid_t)pid))
			continue;

		/* Kernel threads and zombies have no executable. */
		char path[32];
		char byte;
		(void)snprintf(path, sizeof(path), "%d/exe", (int)pid);
		if (readlinkat(dirfd(proc), path, &byte, 1) > 0)
			stranger.fd = pidfd_open((pid_t)pid, 0);
	}
	watch_set(&stranger, EPOLLIN);
}

static bool processes_remain(void)
{
	if (children_remain())
		return true;
	if (getpid() == 1 || init_powers_off)
		return false;
	if (stranger.fd < 0)
		find_stranger();
	return stranger.fd >= 0;
}

static void signal_everything(int number)
{
	/* Another init would restart its children, or exit with them and so panic the kernel. */
	if (getpid() != 1)
		cgroup_freeze_init();
	init_powers_off = false;
	kill(-1, number);
}

static void report_main_status(void)
{
	int status = exec_main_status();
	if (status < 0)
		return;

	uint8_t byte = (uint8_t)status;
	auto_fd int socket = connect_to_host(HOST_PORT_EXIT_STATUS);
	if (socket >= 0 && send_with_fds(socket, &byte, 1, NULL, 0) == 0)
		(void)wait_for(socket, POLLIN, now_ns() + REPORT_WAIT_NS);
}

static _Noreturn void finish(void)
{
	report_main_status();
	if (init_powers_off)
		_exit(0);

	folders_flush();
	sync();
	mounts_finish();
	reboot(RB_POWER_OFF);
	die("cannot power off");
}

static void begin_delivering(void)
{
	phase = DELIVERING;
	timer_start(&deadline, DELIVER_WAIT_MS);
}

static void on_deadline(void *unused)
{
	(void)unused;

	if (phase == DELIVERING)
		finish();
	if (phase == KILLING) {
		begin_delivering();
		return;
	}
	phase = KILLING;
	folders_flush();
	signal_everything(SIGKILL);
	timer_start(&deadline, KILL_WAIT_MS);
}

static void terminate_everything(void)
{
	phase = TERMINATING;
	signal_everything(SIGTERM);
	execs_hang_up();
	kill(-1, SIGCONT);
}

void shutdown_advance(void)
{
	if (exec_main_is_delivered())
		shutdown_begin(SHUTDOWN_DEFAULT_GRACE_MS);
	if (phase == AWAITING_MAIN && exec_main_status() >= 0)
		terminate_everything();
	if ((phase == TERMINATING || phase == KILLING) && !processes_remain())
		begin_delivering();
	if (phase == DELIVERING && connections_flushed())
		finish();
}

void shutdown_begin(uint64_t grace_ms)
{
	if (phase != RUNNING)
		return;
	timer_start(&deadline, grace_ms);

	if (getpid() != 1 && access("/run/systemd/system", F_OK) == 0) {
		phase = AWAITING_SYSTEMD;
		kill(1, SYSTEMD_POWER_OFF);
	} else if (exec_stop_main()) {
		phase = AWAITING_MAIN;
	} else {
		terminate_everything();
	}
}

void shutdown_follow_init(void)
{
	if (phase == RUNNING)
		timer_start(&deadline, SHUTDOWN_DEFAULT_GRACE_MS);
	else if (phase != AWAITING_SYSTEMD)
		return;
	phase = TERMINATING;
	init_powers_off = true;
}

bool shutdown_begun(void)
{
	return phase != RUNNING;
}

void shutdown_handle(struct connection *connection, const struct frame *request)
{
	struct error err;
	uint64_t grace_ms = SHUTDOWN_DEFAULT_GRACE_MS;
	if (request_number(request, "grace_ms", &grace_ms, &err) < 0) {
		connection_fail(connection, STATUS_REFUSED, err.message);
		return;
	}
	connection_succeed(connection);

	/* The host may be in more of a hurry than whatever began the shutdown. */
	uint64_t now = now_ns();
	if (phase > RUNNING && phase <= TERMINATING && deadline.deadline > now &&
	    grace_ms < (deadline.deadline - now) / NS_PER_MS)
		timer_start(&deadline, grace_ms);
	shutdown_begin(grace_ms);
}
