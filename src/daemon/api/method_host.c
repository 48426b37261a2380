/* Methods about the daemon and its host. */
#include <linux/io_uring.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <xxhash.h>

#include "daemon/api/call.h"
#include "daemon/api/owners.h"
#include "daemon/host/cgroup.h"
#include "daemon/host/host.h"
#include "daemon/host/jail.h"
#include "daemon/host/kernel.h"
#include "daemon/ops/ops.h"
#include "image/skopeo.h"
#include "net/admission.h"
#include "net/diagnose.h"
#include "net/firewall.h"
#include "net/netns.h"
#include "net/pasta.h"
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

/* `failure` is NULL if the check has passed. Returns whether it has. */
static bool add_check(json_t *report, const char *name, const char *passed, const char *severity,
		      const char *failure)
{
	json_array_append_new(json_object_get(report, "checks"),
			      json_pack("{ss ss so}", "name", name, "status",
					failure ? severity : "ok", "detail",
					json_printable(failure ?: passed)));
	if (failure && strcmp(severity, "error") == 0)
		json_object_set(report, "ok", json_false());
	return !failure;
}

static const char *check_kvm(json_t *report)
{
	struct error err;
	auto_fd int kvm = host_open_kvm(&err);

	if (add_check(report, "kvm", "/dev/kvm has hardware virtualization", "error",
		      kvm < 0 || host_check_hardware(&err) < 0 ? err.message : NULL))
		return "hardware";
	return kvm < 0 ? "none" : "software";
}

static void check_kernel(json_t *report)
{
	struct error err;
	struct host_kernel kernel = kernel_describe();

	add_check(report, "kernel", kernel.release, "warning",
		  kernel_check(&kernel, &err) < 0 ? err.message : NULL);
}

static bool has_program(const char *name, struct error *err)
{
	auto_fd int fd = host_open_program(name, err);
	return fd >= 0;
}

static void check_vmm(json_t *report)
{
	struct error err;
	bool is_whole = has_program(PROGRAM_VMM, &err) && has_program(PROGRAM_AGENT, &err) &&
			has_program(DEFAULT_KERNEL, &err);

	add_check(report, "programs", host.program_dir, "error", is_whole ? NULL : err.message);
	add_check(report, "jail",
		  "each VMM has its own user, empty namespaces and a seccomp filter", "warning",
		  jail_check(&err) < 0 ? err.message : NULL);
	const char *cgroup = cgroup_check(&err);
	add_check(report, "cgroups", cgroup, "warning", cgroup ? NULL : err.message);
}

static bool check_io_uring(json_t *report)
{
	auto_fd int ring = (int)syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){ 0 });

	return add_check(report, "io_uring", "disks use io_uring", "warning",
			 ring >= 0 ? NULL : "io_uring is forbidden here, so disks use plain I/O");
}

static uint64_t check_store(json_t *report)
{
	uint64_t total, available;
	char detail[128];

	add_check(report, "reflink", "the store has reflinks", "warning",
		  host.store.reflink ? NULL
				     : "the store has no reflinks, so forks copy; " REFLINK_CURE);
	store_space(&host.store, &total, &available);
	(void)snprintf(detail, sizeof(detail), "%ju of %ju MiB free%s",
		       (uintmax_t)(available / MIB), (uintmax_t)(total / MIB),
		       available < LOW_SPACE ? "; VMs pause when the store is full" : "");
	add_check(report, "space", detail, "warning", available < LOW_SPACE ? detail : NULL);
	return available;
}

static void check_network(json_t *report)
{
	struct error err;
	char detail[128];
	bool has_rights = link_check_rights(&err) == 0;

	(void)snprintf(detail, sizeof(detail), "VMs get their addresses from %s",
		       range_text(pool_subnet()).text);
	add_check(report, "network", detail, "warning",
		  !has_rights || diagnose_subnet(pool_subnet(), &err) < 0 ? err.message : NULL);
	if (!has_rights)
		return;
	if (netns_is_rootless()) {
		pool_open_way_out();
		add_check(report, "pasta", "pasta carries guests' traffic out", "warning",
			  pasta_check(&err) < 0 ? err.message : NULL);
		return;
	}
	bool is_broken = firewall_check(&err) < 0;
	add_check(report, "firewall", "the host's firewall lets VMs' traffic pass",
		  is_broken ? "error" : "warning",
		  is_broken || admission_diagnose(&err) < 0 ? err.message : NULL);
}

static void check_images(json_t *report, const struct peer *peer)
{
	struct error err;
	struct tool skopeo = { (const char *[]){ SKOPEO_PROGRAM, "--version", NULL } };
	bool works = has_program(PROGRAM_CONVERT, &err) && tool_run(peer, &skopeo, &err) == 0;

	add_check(report, "images", "images are fetched by " SKOPEO_PROGRAM, "warning",
		  works ? NULL : err.message);
}

/* What some VMs can do without, such as a network, is only a warning. */
int method_doctor(struct call *call, struct error *err)
{
	const char *path = host.store.path;
	json_t *report = call->result = json_pack(
		"{ss+ si ss sb sb s[]}", "socket", path, "/" DAEMON_SOCKET, "daemon_pid", getpid(),
		"store", path, "reflink", host.store.reflink, "ok", true, "checks");
	if (!report)
		return error_set(err, EINVAL, "the store's path is not UTF-8");

	json_object_set_new(report, "kvm", json_string(check_kvm(report)));
	check_kernel(report);
	check_vmm(report);
	json_object_set_new(report, "io_uring", json_boolean(check_io_uring(report)));
	json_object_set_new(report, "free_bytes", json_integer((json_int_t)check_store(report)));
	check_network(report);
	check_images(report, call->peer);
	return 0;
}

int method_owner(struct call *call, struct error *err)
{
	(void)err;
	owner_open(call->owner);
	call->result = json_pack("{ss}", "owner", call->owner);
	return 0;
}
