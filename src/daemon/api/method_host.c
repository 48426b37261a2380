/* Methods about the daemon and its host. */
#include <liburing.h>
#include <sys/mman.h>
#include <xxhash.h>

#include "daemon/api/call.h"
#include "daemon/host/cgroup.h"
#include "daemon/host/host.h"
#include "daemon/host/jail.h"
#include "daemon/ops/shutdown.h"
#include "image/fetch.h"
#include "net/diagnose.h"
#include "net/firewall.h"
#include "net/pool.h"
#include "wire/daemon_protocol.h"

#define LOW_SPACE GIB

int method_version(struct call *call, struct error *err)
{
	(void)err;
	call->result = json_pack("{ss si si}", "version", VMFORK_VERSION, "api", VMFORK_API_VERSION,
				 "pid", getpid());
	return 0;
}

int method_daemon_stop(struct call *call, struct error *err)
{
	if (param_flag(call, "hibernate") && shutdown_hibernate_all(err) < 0)
		return error_result(err);
	call->after_reply = param_flag(call, "hibernate") ? EXIT_DAEMON : STOP_DAEMON;
	call->result = json_pack("{si}", "pid", getpid());
	return 0;
}

static int add_digest(struct call *call, const char *field, const char *name, struct error *err)
{
	auto_fd int fd = host_open_program(name, err);
	if (fd < 0)
		return fd;
	size_t size = (size_t)lseek(fd, 0, SEEK_END);
	void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, fd, 0);
	if (bytes == MAP_FAILED)
		return error_errno(err, "reading %s", name);

	XXH128_hash_t hash = XXH3_128bits(bytes, size);
	munmap(bytes, size);
	json_object_set_new(
		call->result, field,
		json_sprintf("%016jx%016jx", (uintmax_t)hash.high64, (uintmax_t)hash.low64));
	return 0;
}

int method_host_guest(struct call *call, struct error *err)
{
	call->result = json_object();
	if (add_digest(call, "kernel", DEFAULT_KERNEL, err) < 0)
		return error_result(err);
	return add_digest(call, "agent", PROGRAM_AGENT, err);
}

struct report {
	json_t *checks;
	bool ok;
};

static void add_check(struct report *report, const char *name, const char *status,
		      const char *detail)
{
	json_array_append_new(report->checks, json_pack("{ss ss so}", "name", name, "status",
							status, "detail", json_printable(detail)));
}

static void add_error(struct report *report, const char *name, const struct error *err)
{
	add_check(report, name, "error", err->message);
	report->ok = false;
}

static const char *check_kvm(struct report *report)
{
	struct error err;
	auto_fd int kvm = host_open_kvm(&err);

	if (kvm < 0 || host_check_hardware(&err) < 0) {
		add_error(report, "kvm", &err);
		return kvm < 0 ? "none" : "software";
	}
	add_check(report, "kvm", "ok", "/dev/kvm has hardware virtualization");
	return "hardware";
}

static void check_programs(struct report *report)
{
	static const char *const names[] = { PROGRAM_VMM, PROGRAM_AGENT, DEFAULT_KERNEL };
	struct error err;

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		auto_fd int fd = host_open_program(names[i], &err);
		if (fd < 0) {
			add_error(report, "programs", &err);
			return;
		}
	}
	add_check(report, "programs", "ok", host.program_dir);
}

/* Warnings only: VMs still run from a root file system. */
static void check_images(struct report *report, const struct call *call)
{
	struct error err;
	struct tool skopeo = { (const char *[]){ FETCH_PROGRAM, "--version", NULL } };
	auto_fd int converter = host_open_program(PROGRAM_CONVERT, &err);

	if (converter < 0 || tool_run(call->peer, &skopeo, &err) < 0)
		add_check(report, "images", "warning", err.message);
	else
		add_check(report, "images", "ok", "images are fetched by " FETCH_PROGRAM);
}

static void check_jail(struct report *report)
{
	struct error err;

	if (jail_check(&err) < 0)
		add_check(report, "jail", "warning", err.message);
	else
		add_check(report, "jail", "ok",
			  "each VMM has its own user, empty namespaces and a seccomp filter");
}

static void check_cgroups(struct report *report)
{
	struct error err;
	const char *path = cgroup_check(&err);

	add_check(report, "cgroups", path ? "ok" : "warning", path ? path : err.message);
}

static bool check_io_uring(struct report *report)
{
	struct io_uring ring;
	bool allowed = io_uring_queue_init(1, &ring, 0) == 0;

	if (allowed)
		io_uring_queue_exit(&ring);
	add_check(report, "io_uring", allowed ? "ok" : "warning",
		  allowed ? "disks use io_uring"
			  : "io_uring is forbidden here, so disks use plain I/O");
	return allowed;
}

static uint64_t check_store(struct report *report, const struct store *store)
{
	add_check(report, "reflink", store->reflink ? "ok" : "warning",
		  store->reflink
			  ? "the store has reflinks"
			  : "the store has no reflinks, so forks copy; make one that has them "
			    "with `vmctl store create DIR --size 50G`");

	uint64_t total, available;
	char detail[128];
	store_space(store, &total, &available);
	(void)snprintf(detail, sizeof(detail), "%ju of %ju MiB free%s",
		       (uintmax_t)(available / MIB), (uintmax_t)(total / MIB),
		       available < LOW_SPACE ? "; VMs pause when the store is full" : "");
	add_check(report, "space", available < LOW_SPACE ? "warning" : "ok", detail);
	return available;
}

/* Warnings only: VMs still run with no network. */
static void check_network(struct report *report)
{
	struct error err;
	char detail[128];

	if (link_check_rights(&err) < 0) {
		add_check(report, "network", "warning", err.message);
		return;
	}
	(void)snprintf(detail, sizeof(detail), "VMs get their addresses from %s",
		       range_text(pool_subnet()).text);
	bool clashes = diagnose_subnet(pool_subnet(), &err) < 0;
	add_check(report, "network", clashes ? "warning" : "ok", clashes ? err.message : detail);

	if (firewall_check(&err) < 0) {
		add_error(report, "firewall", &err);
	} else if (diagnose_forwarding(&err) < 0) {
		add_check(report, "firewall", "warning", err.message);
	} else {
		add_check(report, "firewall", "ok", "no nftables chain drops forwarding");
	}
}

int method_doctor(struct call *call, struct error *err)
{
	const struct store *store = &host.store;
	struct report report = { .checks = json_array(), .ok = true };

	const char *kvm = check_kvm(&report);
	check_programs(&report);
	check_jail(&report);
	check_cgroups(&report);
	bool io_uring = check_io_uring(&report);
	uint64_t available = check_store(&report, store);
	check_network(&report);
	check_images(&report, call);

	call->result =
		json_pack("{ss+ si ss ss sb sb sI sb so}", "socket", store->path, "/" DAEMON_SOCKET,
			  "daemon_pid", getpid(), "store", store->path, "kvm", kvm, "reflink",
			  store->reflink, "io_uring", io_uring, "free_bytes", (json_int_t)available,
			  "ok", report.ok, "checks", report.checks);
	return call->result ? 0 : error_set(err, EINVAL, "the store's path is not UTF-8");
}
