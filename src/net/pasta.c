#include "net/pasta.h"

#include <fcntl.h>
#include <ifaddrs.h>
#include <linux/nsfs.h>
#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>

#include "base/address.h"
#include "base/io.h"
#include "base/log.h"
#include "base/process.h"
#include "base/spawn.h"
#include "base/thread.h"
#include "base/util.h"
#include "net/netns.h"
#include "net/nft.h"
#include "net/seal.h"

#define START_TIMEOUT_NS (30 * NS_PER_S)
#define RETRY_S 2

/*
 * pasta closes all but its standard streams, so they bring it the namespaces, and take its pid back
 * once it is ready. It is told all of the hub's settings, and so needs none of the host's, which
 * may be offline.
 */
static const char *const arguments[] = {
	/* clang-format off */
	"pasta", "--foreground", "--quiet", "--stderr", "--no-netns-quit",
	"--userns=/proc/self/fd/0", "--netns=/proc/self/fd/1", "--pid=/proc/self/fd/2",
	"--config-net", "--ipv4-only", "--interface=lo", "--ns-ifname=pasta",
	"--address=192.0.0.6", "--netmask=30", "--gateway=192.0.0.5", "--mac-addr=02:76:00:00:00:05",
	"--no-dhcp", "--no-map-gw",
	"--tcp-ports=none", "--udp-ports=none", "--tcp-ns=none", "--udp-ns=none", NULL,
	/* clang-format on */
};

static struct {
	pthread_mutex_t lock;
	pthread_cond_t tried;
	bool is_started, has_tried;
	uint32_t host_address;
	struct error problem; /* With a code of 0 if there is none. */
} pasta = { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER };

/*
 * The host's addresses. A VM's namespace refuses the private ones unless they are allowed, and this
 * table refuses the rest. It also leads `host_address` to the first of them.
 */

/* clang-format off */
#define HOST_RULES                                                                                 \
	REPLACE_TABLE("host")                                                                      \
	REFUSE_CHAIN                                                                               \
	"chain translate { type nat hook prerouting priority dstnat + 10\n}\n"                     \
	"chain forward { type filter hook forward priority filter\n"                               \
	"  ct status dnat accept\n"                                                                \
	"  ip daddr " NOT_PUBLIC " accept\n}\n}\n"
/* clang-format on */

static void write_host_rules(FILE *script, const struct ifaddrs *list)
{
	(void)fputs(HOST_RULES, script);
	for (; list; list = list->ifa_next) {
		const struct sockaddr_in *found = (const void *)list->ifa_addr;
		uint32_t address =
			found && found->sin_family == AF_INET ? ntohl(found->sin_addr.s_addr) : 0;
		if (address && address >> IN_CLASSA_NSHIFT != IN_LOOPBACKNET)
			(void)fprintf(script,
				      "add rule ip host forward ip daddr %1$s goto refuse\n"
				      "add rule ip host translate ip daddr " NOT_PUBLIC
				      " ip daddr %2$s dnat to %1$s\n",
				      address_text(address).text,
				      address_text(pasta.host_address).text);
	}
}

static int guard_host(struct error *err)
{
	struct nft_script script;
	struct ifaddrs *list;

	if (getifaddrs(&list) < 0)
		return error_errno(err, "listing the host's addresses");
	int result = nft_script_open(&script, err);
	if (result == 0)
		write_host_rules(script.file, list);
	freeifaddrs(list);
	auto_free char *text = result < 0 ? NULL : nft_script_close(&script, err);
	return text ? nft_run_in(netns_hub(), text, NULL, err) : error_result(err);
}

static int watch_addresses(struct error *err)
{
	struct sockaddr_nl address = { AF_NETLINK, .nl_groups = RTMGRP_IPV4_IFADDR };
	auto_fd int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);

	if (fd < 0 || bind(fd, (void *)&address, sizeof(address)) < 0)
		return error_errno(err, "watching the host's addresses");
	return take_fd(&fd);
}

/* The process. */

static void report(const struct error *problem)
{
	hold(&pasta.lock);
	if (problem->code && strcmp(problem->message, pasta.problem.message) != 0)
		daemon_log("%s", problem->message);
	pasta.problem = *problem;
	pasta.has_tried = true;
	pthread_cond_broadcast(&pasta.tried);
}

/* Returns what it prints on. */
static int start(struct process *process, struct error *err)
{
	int ends[2];
	auto_fd int owner = ioctl(netns_hub(), NS_GET_USERNS);
	if (owner < 0 || pipe2(ends, O_CLOEXEC) < 0)
		return error_errno(err, "starting pasta");

	auto_fd int messages = ends[0], errors = ends[1];
	pid_t pid = spawn_start(&(struct spawn){ arguments, (const char *[]){ NULL }, netns_hub(),
						 errors, .input = &owner, .orphan_signal = SIGKILL,
						 .is_detached = true });
	if (pid < 0)
		return error_errno(err, "cannot run pasta, of the package passt");
	return process_hold_child(process, pid, err) < 0 ? error_result(err) : take_fd(&messages);
}

/* Waits for a line that is only a number. Any other may be the cause of a failure. */
static int await_ready(int messages, struct error *err)
{
	uint64_t deadline = now_ns() + START_TIMEOUT_NS;
	char line[256];
	size_t size = 0;

	error_format(err, EIO, "pasta did not start");
	while (wait_for(messages, POLLIN, deadline) == 0 && read(messages, &line[size], 1) == 1) {
		if (line[size] != '\n') {
			size += size + 1 < sizeof(line);
			continue;
		}
		line[size] = '\0';
		if (size > 0 && strspn(line, "0123456789") == size)
			return 0;
		if (size > 0 && !strstr(line, "syslog"))
			error_format(err, EIO, "pasta says: %s", line);
		size = 0;
	}
	return error_result(err);
}

static int follow(int messages, int changes, struct error *err)
{
	struct pollfd fds[] = { { messages, POLLIN }, { changes, POLLIN } };
	char ignored[4 * KIB];

	while (TEMP_FAILURE_RETRY(poll(fds, ARRAY_SIZE(fds), -1)) > 0) {
		if (fds[0].revents && read(messages, ignored, sizeof(ignored)) <= 0)
			break;
		while (read(changes, ignored, sizeof(ignored)) > 0)
			continue;
		if (fds[1].revents && guard_host(err) < 0)
			return error_result(err);
	}
	return error_set(err, EIO, "pasta has ended");
}

/* Returns only with an error. pasta never runs while the host's addresses are unguarded. */
static void serve(struct error *err)
{
	struct process process = NO_PROCESS;
	auto_fd int changes = watch_addresses(err);
	auto_fd int messages = changes < 0 || guard_host(err) < 0 ? -1 : start(&process, err);
	if (messages < 0)
		return;

	if (await_ready(messages, err) == 0) {
		report(&(struct error){ 0 });
		follow(messages, changes, err);
	}
	process_kill(&process);
	process_reap(&process);
}

static _Noreturn void *keep(void *unused)
{
	(void)unused;
	for (struct error err;; sleep(RETRY_S)) {
		serve(&err);
		error_prefix(&err, "guests reach nothing outside their stack");
		report(&err);
	}
}

void pasta_need(uint32_t host_address)
{
	hold(&pasta.lock);
	if (!pasta.is_started) {
		pasta.host_address = host_address;
		pasta.is_started = thread_start(keep, NULL, &pasta.problem) == 0;
	}
	while (pasta.is_started && !pasta.has_tried)
		pthread_cond_wait(&pasta.tried, &pasta.lock);
}

int pasta_check(struct error *err)
{
	hold(&pasta.lock);
	*err = pasta.problem;
	return err->code ? error_result(err) : 0;
}
