/* vmforkd: owns one store. It can exit at any time, and its VMs run on. */
#include <fcntl.h>
#include <getopt.h>
#include <grp.h>
#include <libgen.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/units.h"
#include "daemon/api/server.h"
#include "daemon/host/cgroup.h"
#include "daemon/host/monitor.h"
#include "daemon/host/privileges.h"
#include "daemon/ops/ops.h"
#include "daemon/vm/events.h"
#include "daemon/vm/network.h"
#include "daemon/watch/watchers.h"
#include "net/admission.h"
#include "net/pool.h"
#include "wire/daemon_protocol.h"

#define USAGE                                                                                      \
	"Usage: vmforkd --store DIR [OPTION...]\n"                                                 \
	"Serves the store DIR, or $VMFORK_STORE. vmctl starts this on demand.\n"                   \
	"  --detach       go into the background once the socket is ready\n"                       \
	"  --verbose      log every event, and every call that changes something\n"                \
	"  --group NAME   let that group's members use the socket too\n"                           \
	"  --cgroup DIR   where to make the VMs' cgroups ($VMFORK_CGROUP)\n"                       \
	"  --firewall HOW auto opens the host's to VMs, manual does not ($VMFORK_FIREWALL, or "    \
	"auto)\n"                                                                                  \
	"  --subnet CIDR  the VMs' addresses ($VMFORK_SUBNET, or " DEFAULT_SUBNET ")\n"            \
	"  --own-after D  when a quiet branch gets own RAM ($VMFORK_OWN_AFTER, or 10s)\n"          \
	"  --no-spares    start no VMM and make no network ahead, but for vmctl prewarm\n"

#define ACTIVATED_SOCKET 3
#define DEFAULT_OWN_AFTER_MS 10000

struct options {
	const char *store;
	const char *group;
	const char *subnet;
	const char *cgroup;
	const char *firewall;
	const char *own_after;
	bool detach;
};

static _Noreturn void quit(FILE *stream, const char *text)
{
	(void)fputs(text, stream);
	exit(stream == stdout ? EXIT_SUCCESS : EXIT_FAILURE);
}

static struct options parse_options(int argc, char **argv)
{
	static const struct option known[] = {
		{ "store", required_argument, NULL, 's' },
		{ "group", required_argument, NULL, 'g' },
		{ "subnet", required_argument, NULL, 'n' },
		{ "cgroup", required_argument, NULL, 'c' },
		{ "firewall", required_argument, NULL, 'f' },
		{ "own-after", required_argument, NULL, 'o' },
		{ "no-spares", no_argument, NULL, 'S' },
		{ "detach", no_argument, NULL, 'd' },
		{ "verbose", no_argument, NULL, 'V' },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'v' },
		{ NULL },
	};
	struct options options = { .store = getenv("VMFORK_STORE"),
				   .subnet = getenv("VMFORK_SUBNET"),
				   .cgroup = getenv("VMFORK_CGROUP"),
				   .firewall = getenv("VMFORK_FIREWALL"),
				   .own_after = getenv("VMFORK_OWN_AFTER") };

	for (int option; (option = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
		if (option == 's')
			options.store = optarg;
		else if (option == 'g')
			options.group = optarg;
		else if (option == 'n')
			options.subnet = optarg;
		else if (option == 'c')
			options.cgroup = optarg;
		else if (option == 'f')
			options.firewall = optarg;
		else if (option == 'o')
			options.own_after = optarg;
		else if (option == 'S')
			host.has_no_spares = true;
		else if (option == 'd')
			options.detach = true;
		else if (option == 'V')
			host.is_verbose = true;
		else if (option == 'v')
			quit(stdout, "vmforkd " VMFORK_VERSION "\n");
		else
			quit(option == 'h' ? stdout : stderr, USAGE);
	}
	if (optind < argc || !options.store || !options.store[0])
		quit(stderr, USAGE);
	if (!options.subnet || !options.subnet[0])
		options.subnet = DEFAULT_SUBNET;
	return options;
}

static int set_own_after(const char *text, struct error *err)
{
	uint64_t ms = DEFAULT_OWN_AFTER_MS;
	const char *problem = text && text[0] ? parse_duration(text, &ms) : NULL;

	host.own_after_ns = MIN(ms, MAX_TIMEOUT_MS) * NS_PER_MS;
	return problem ? error_set(err, EINVAL, "--own-after: \"%.100s\" %s", text, problem) : 0;
}

static int set_firewall(const char *text, struct error *err)
{
	bool is_manual = text && strcmp(text, "manual") == 0;

	if (text && text[0] && !is_manual && strcmp(text, "auto") != 0)
		return error_set(err, EINVAL, "--firewall: \"%.100s\" is neither auto nor manual",
				 text);
	admission_init(is_manual);
	return 0;
}

/*
 * Returns 1 if another daemon serves the store. Otherwise waits for any that is exiting, and holds
 * the store until this process exits. *starting keeps other daemons out until the socket listens.
 */
static int claim_store(const struct store *store, int *starting, struct error *err)
{
	*starting = open(fd_path(store->tmp, NULL).text, O_RDONLY | O_CLOEXEC);
	if (*starting < 0 || flock(*starting, LOCK_EX) < 0)
		return error_errno(err, "locking the store %s", store->path);

	auto_fd int other =
		host.keeps_socket ? -1 : unix_connect(store->root, DAEMON_SOCKET, SOCK_STREAM);
	if (other >= 0)
		return 1;
	if (flock(store->vms, LOCK_EX) < 0)
		return error_errno(err, "locking the store %s", store->path);
	return 0;
}

static int listen_on_socket(const struct store *store, const char *group_name, struct error *err)
{
	const struct group *group = group_name ? getgrnam(group_name) : NULL;
	if (group_name && !group)
		return error_set(err, ENOENT, "no such group: %s", group_name);

	if (group && geteuid() != 0)
		return error_set(err, EPERM,
				 "--group needs root, to act with each client's rights");

	auto_fd int listener = host.keeps_socket ? ACTIVATED_SOCKET
						 : unix_listen(store->root, DAEMON_SOCKET,
							       SOCK_STREAM | SOCK_NONBLOCK);
	if (listener < 0 || fchmodat(store->root, DAEMON_SOCKET, group ? 0660 : 0600, 0) < 0)
		return error_errno(err, "listening on %s/" DAEMON_SOCKET, store->path);

	struct stat status;
	if (group &&
	    (fchownat(store->root, DAEMON_SOCKET, (uid_t)-1, group->gr_gid, 0) < 0 ||
	     fchown(store->root, (uid_t)-1, group->gr_gid) < 0 || fstat(store->root, &status) < 0 ||
	     fchmod(store->root, status.st_mode | S_IXGRP) < 0))
		return error_errno(err, "opening the store to the group %s", group_name);
	return take_fd(&listener);
}

/* Before any thread exists. The first process exits: with 0 once a byte is written to *ready. */
static int go_to_background(int *ready, struct error *err)
{
	int pipe_fds[2];
	pid_t pid = pipe2(pipe_fds, O_CLOEXEC) < 0 ? -1 : fork();
	if (pid < 0)
		return error_errno(err, "going into the background");
	if (pid > 0) {
		char byte;
		close(pipe_fds[1]);
		_exit(read_full(pipe_fds[0], &byte, 1) == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
	}
	close(pipe_fds[0]);
	*ready = pipe_fds[1];
	setsid();
	return 0;
}

/* VMMs inherit the first two, and must not keep the pipes of whoever started the daemon open. */
static int redirect_streams(const struct store *store, bool detach, struct error *err)
{
	auto_fd int null = open("/dev/null", O_RDWR | O_CLOEXEC);
	auto_fd int log =
		detach ? openat(store->root, DAEMON_LOG,
				O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600)
		       : dup(STDERR_FILENO);
	if (null < 0)
		return error_errno(err, "opening /dev/null");
	if (log < 0 || dup2(null, STDIN_FILENO) < 0 || dup2(null, STDOUT_FILENO) < 0 ||
	    dup2(log, STDERR_FILENO) < 0 || chdir("/") < 0)
		return error_errno(err, "opening %s/" DAEMON_LOG, store->path);
	return 0;
}

/* systemd's protocol: the listening socket is descriptor 3, and stays open between daemons. */
static bool take_activated_socket(void)
{
	const char *pid = getenv("LISTEN_PID");
	return pid && strtol(pid, NULL, 10) == getpid() &&
	       fcntl(ACTIVATED_SOCKET, F_SETFD, FD_CLOEXEC) == 0 &&
	       fcntl(ACTIVATED_SOCKET, F_SETFL, O_NONBLOCK) == 0;
}

static int prepare_process(struct error *err)
{
	host.keeps_socket = take_activated_socket();

	/* A standard stream that is closed must not become one of the store's descriptors. */
	for (int fd = 0; fd >= 0 && fd <= STDERR_FILENO;)
		fd = open("/dev/null", O_RDWR);
	close_range(3 + host.keeps_socket, ~0U, 0);
	umask(0077);
	(void)signal(SIGPIPE, SIG_IGN);
	(void)signal(SIGIO, SIG_IGN); /* From a lease that is broken in the moment it is held. */
	(void)signal(SIGCHLD, SIG_DFL);

	struct rlimit files;
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });

	/* After su(1), even root's PATH may lack the firewall's tools. */
	auto_free char *path = NULL;
	if (asprintf(&path, "%s:/usr/sbin:/sbin", getenv("PATH") ?: "/usr/bin:/bin") > 0)
		setenv("PATH", path, true);

	char *program = realpath("/proc/self/exe", NULL);
	if (!program)
		return error_errno(err, "finding its own executable");
	host.program_dir = dirname(program);
	return privileges_drop(err);
}

static int watch_signals(struct error *err)
{
	sigset_t signals;
	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGINT);
	sigprocmask(SIG_SETMASK, &signals, NULL);

	int fd = signalfd(-1, &signals, SFD_CLOEXEC);
	return fd < 0 ? error_errno(err, "watching for signals") : fd;
}

/* Only a cgroup that the user has named is a must. */
static int claim_cgroup(const char *named, struct error *err)
{
	if (named && named[0])
		return cgroup_init(&host.store, named, err);
	cgroup_init(&host.store, NULL, err);
	return 0;
}

static _Noreturn void serve(int listener, int signals)
{
	struct pollfd fds[] = { { .fd = signals, .events = POLLIN }, { listener, POLLIN } };

	while (TEMP_FAILURE_RETRY(poll(fds, ARRAY_SIZE(fds), -1)) > 0 && !fds[0].revents) {
		int client = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
		if (client >= 0)
			server_add_client(client);
		else if (errno == EMFILE || errno == ENFILE)
			poll(fds, 1, 100); /* The client waits in the backlog meanwhile. */
	}

	shutdown_retire_socket();
	close(listener);
	operations_stop();
	shutdown_exit();
}

/* Returns only if this process is not to serve. */
static int run(const struct options *options, struct error *err)
{
	auto_fd int starting = -1;
	/* Open until the exit, so that an error is printed before the starter ends. */
	int ready = -1;
	if (set_own_after(options->own_after, err) < 0 ||
	    set_firewall(options->firewall, err) < 0 || prepare_process(err) < 0 ||
	    store_open(&host.store, options->store, err) < 0)
		return error_result(err);

	int served = claim_store(&host.store, &starting, err);
	if (served > 0 && !options->detach)
		return error_set(err, EBUSY, "another daemon serves the store %s", host.store.path);
	if (served != 0)
		return MIN(served, 0);

	space_release_reserve();
	if (options->detach && go_to_background(&ready, err) < 0)
		return error_result(err);
	int signals = watch_signals(err);
	watchers_init();
	if (signals < 0 || monitor_start(err) < 0 || events_open(&host.store, err) < 0 ||
	    network_init(options->subnet, err) < 0 || claim_cgroup(options->cgroup, err) < 0)
		return error_result(err);
	int listener = listen_on_socket(&host.store, options->group, err);
	if (listener < 0 || redirect_streams(&host.store, options->detach, err) < 0)
		return error_result(err);

	/* Clients can connect from here on, and are answered once the VMs are known. */
	flock(starting, LOCK_UN);
	if (ready >= 0)
		(void)write_full(ready, "", 1);
	close_fd(&ready);
	daemon_log_fields("info", json_pack("{ss ss si}", "message", "serving", "version",
					    VMFORK_VERSION, "pid", getpid()));
	if (recover_store(err) < 0 || space_watch(err) < 0)
		return error_result(err);
	serve(listener, signals);
}

int main(int argc, char **argv)
{
	struct options options = parse_options(argc, argv);
	struct error err;

	if (run(&options, &err) == 0)
		return EXIT_SUCCESS;
	(void)fprintf(stderr, "vmforkd: %s\n", err.message);
	return EXIT_FAILURE;
}
