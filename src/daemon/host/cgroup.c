#include "daemon/host/cgroup.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <poll.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/name.h"
#include "base/process.h"
#include "daemon/host/delegation.h"
#include "daemon/host/host.h"
#include "store/block_device.h"

/* Besides the vCPUs: the VMM's and KVM's threads, and a worker for each request of a disk. */
#define OTHER_TASKS 16
#define TASKS_PER_DISK 128

#define CPU_PERIOD_US 100000

/*
 * A cgroup's writers are throttled once 15% of its memory is dirty, and all of a VM's own RAM may
 * be dirty at once.
 */
#define DEFAULT_MEMORY_FACTOR 8
#define VMM_MEMORY (64 * MIB)
#define PAGE_TABLE_SHARE 16

/* KVM's own threads can outlast a VMM by a moment. */
#define EMPTYING_NS NS_PER_S

static const struct {
	const char *name, *file;
} controllers[CGROUP_CONTROLLERS] = {
	[CGROUP_CPU] = { "cpu", "cpu.max" },
	[CGROUP_MEMORY] = { "memory", "memory.max" },
	[CGROUP_PIDS] = { "pids", "pids.max" },
	[CGROUP_IO] = { "io", "io.max" },
};

/* Constant after cgroup_init(). */
static struct {
	char *path;
	int dir; /* Or -1, with why. */
	struct error failure;
	bool has[CGROUP_CONTROLLERS];
	dev_t device;
} group = { .dir = -1 };

struct name {
	char text[48];
};

/* With a `file`, the path of that. */
static struct name name_of(uint64_t number, const char *file)
{
	struct name name;
	(void)snprintf(name.text, sizeof(name.text), "%016" PRIx64 "%s%s", number, file ? "/" : "",
		       file ? file : "");
	return name;
}

static int write_text(int dir, const char *name, const char *text)
{
	auto_fd int fd = openat(dir, name, O_WRONLY | O_CLOEXEC);
	return fd < 0 ? -1 : write_full(fd, text, strlen(text));
}

/*
 * All in one write, which fails cleanly if `dir` holds processes, as a container's root does. That
 * is thanks to the memory controller: without it, `dir` would turn into a threaded domain.
 */
static void hand_down_controllers(int dir)
{
	char offered[256], request[64] = "", *rest = offered;
	auto_fd int fd = openat(dir, "cgroup.controllers", O_RDONLY | O_CLOEXEC);

	pread_text(fd, offered, sizeof(offered));
	for (const char *word; (word = strsep(&rest, " \n"));)
		for (size_t i = 0; i < CGROUP_CONTROLLERS; i++)
			if (strcmp(word, controllers[i].name) == 0)
				(void)sprintf(request + strlen(request), "+%s ", word);
	if (strstr(request, "+memory"))
		write_text(dir, "cgroup.subtree_control", request);
}

static int do_nothing(void *argument)
{
	(void)argument;
	return 0;
}

/* That also takes the right to move a process from the daemon's own cgroup. */
static bool can_enter(int dir)
{
	pid_t pid;
	return process_vfork(do_nothing, NULL, 0, dir, &pid) == 0 && waitpid(pid, NULL, 0) > 0;
}

static int give_up(const struct error *err)
{
	cgroup_shut_down();
	close_fd(&group.dir);
	group.failure = *err;
	return error_result(err);
}

/* VMs that release 0.3.0 started are in the root, and cannot take their charges elsewhere. */
static const char *default_parent(const char *name, struct error *err)
{
	struct statfs status;
	auto_fd int root = open(CGROUP_ROOT, O_PATH | O_CLOEXEC);

	if (!delegation_is_needed() || fstatfs(root, &status) < 0 ||
	    status.f_type != CGROUP2_SUPER_MAGIC || faccessat(root, name, F_OK, 0) == 0)
		return CGROUP_ROOT;
	return delegation_begin(name, err);
}

static int make_group(const struct store *store, const char *parent_path, struct error *err)
{
	/* Not by its path, which a store in another mount namespace may have too. */
	struct name name;
	struct stat root;
	if (fstat(store->root, &root) < 0)
		return error_errno(err, "examining the store");
	(void)snprintf(name.text, sizeof(name.text), "vmfork-%jx-%jx", (uintmax_t)root.st_dev,
		       (uintmax_t)root.st_ino);
	if (!parent_path && !(parent_path = default_parent(name.text, err)))
		return error_result(err);

	struct statfs status;
	auto_fd int parent = open(parent_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (parent < 0 || fstatfs(parent, &status) < 0)
		return error_errno(err, "opening %s", parent_path);
	if (status.f_type != CGROUP2_SUPER_MAGIC)
		return error_set(err, ENOTSUP, "%s is not a cgroup of version 2", parent_path);

	auto_free char *absolute = realpath(parent_path, NULL);
	if (!absolute || asprintf(&group.path, "%s/%s", absolute, name.text) < 0 ||
	    (mkdir(group.path, 0755) < 0 && errno != EEXIST) ||
	    (group.dir = open(group.path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
		return error_errno(err, "making a cgroup in %s", parent_path);

	hand_down_controllers(parent);
	hand_down_controllers(group.dir);
	return 0;
}

int cgroup_init(const struct store *store, const char *parent, struct error *err)
{
	uint64_t number;
	auto_fd int trial = -1;

	if (make_group(store, parent, err) < 0 || cgroup_create(&number, &trial, err) < 0)
		return give_up(err);
	for (size_t i = 0; i < CGROUP_CONTROLLERS; i++)
		group.has[i] = faccessat(trial, controllers[i].file, W_OK, 0) == 0;
	group.device = block_device_of(store->root);
	group.has[CGROUP_IO] &= group.device != 0;

	int result =
		can_enter(trial) ? 0 : error_errno(err, "starting a process in %s", group.path);
	cgroup_remove(number);
	return result < 0 ? give_up(err) : 0;
}

void cgroup_shut_down(void)
{
	if (group.dir >= 0 && rmdir(group.path) == 0)
		delegation_end();
}

int cgroup_need(enum cgroup_controller controller, struct error *err)
{
	if (group.dir < 0)
		return error_set(err, ENOTSUP,
				 "VMMs have no cgroups: %s; that needs cgroup v2, and root or a "
				 "delegated VMFORK_CGROUP",
				 group.failure.message);
	if (group.has[controller])
		return 0;
	if (controller == CGROUP_IO && !group.device)
		return error_set(err, ENOTSUP, "the store is not on a block device");
	return error_set(err, ENOTSUP,
			 "%s has no %s controller; its parent must offer that, and hold no process",
			 group.path, controllers[controller].name);
}

const char *cgroup_check(struct error *err)
{
	char missing[32] = "";

	for (int i = CGROUP_CONTROLLERS - 1; i >= 0; i--)
		if (cgroup_need((enum cgroup_controller)i, err) < 0)
			(void)sprintf(missing + strlen(missing), "%s%s", *missing ? ", " : "",
				      controllers[i].name);
	if (!*missing)
		return group.path;
	error_prefix(err, "no limit on %s", missing);
	return NULL;
}

int cgroup_create(uint64_t *number, int *dir, struct error *err)
{
	*number = 0;
	*dir = -1;
	if (group.dir < 0)
		return 0;

	/* Of 60 bits, since it is kept in JSON, whose integers are signed. */
	char digits[16];
	random_hex(digits, sizeof(digits));
	uint64_t chosen = strtoull(digits, NULL, 16) | 1;
	struct name name = name_of(chosen, NULL);

	if (mkdirat(group.dir, name.text, 0755) < 0)
		return error_errno(err, "making a cgroup in %s", group.path);
	*dir = openat(group.dir, name.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (*dir < 0) {
		error_format_errno(err, "opening a cgroup in %s", group.path);
		cgroup_remove(chosen);
		return error_result(err);
	}
	*number = chosen;
	return 0;
}

__attribute__((format(printf, 4, 5))) static int
set(uint64_t number, enum cgroup_controller controller, struct error *err, const char *format, ...)
{
	if (!group.has[controller])
		return 0;

	char text[192];
	va_list args;
	va_start(args, format);
	(void)vsnprintf(text, sizeof(text), format, args);
	va_end(args);

	const char *file = controllers[controller].file;
	if (write_text(group.dir, name_of(number, file).text, text) < 0)
		return error_errno(err, "setting its %s to %s", file, text);
	return 0;
}

static struct name rate(uint64_t limit)
{
	struct name value = { "max" };
	if (limit)
		(void)snprintf(value.text, sizeof(value.text), "%" PRIu64, limit);
	return value;
}

/* Any VM may come to borrow its RAM, and what it then writes cannot be evicted. */
uint64_t cgroup_least_memory(uint64_t ram)
{
	return roundup(ram + ram / PAGE_TABLE_SHARE, MIB) + VMM_MEMORY;
}

/* I/O has no default limit. */
static struct limits with_defaults(const struct spec *spec)
{
	struct limits limits = spec->limits;

	if (!limits.cpu_quota)
		limits.cpu_quota = (uint64_t)(spec->cpus + 1) * CPU_PERIOD_US;
	if (!limits.host_memory)
		limits.host_memory = spec->memory * DEFAULT_MEMORY_FACTOR + VMM_MEMORY;
	/* A rollback can bring more RAM than the limit was chosen for. */
	limits.host_memory = MAX(limits.host_memory, cgroup_least_memory(spec->memory));
	return limits;
}

int cgroup_limit(uint64_t number, const struct spec *spec, bool is_new, struct error *err)
{
	if (!number || group.dir < 0)
		return 0;

	struct limits limits = with_defaults(spec);
	struct name bps = rate(limits.io_bps), iops = rate(limits.io_iops);
	unsigned tasks = spec->cpus + OTHER_TASKS;
	for (size_t i = 0; i < VM_MAX_DISKS; i++)
		tasks += spec->disks[i].size ? TASKS_PER_DISK : 0;

	if (set(number, CGROUP_CPU, err, "%" PRIu64 " %d", limits.cpu_quota, CPU_PERIOD_US) < 0 ||
	    set(number, CGROUP_MEMORY, err, "%" PRIu64, limits.host_memory) < 0 ||
	    set(number, CGROUP_PIDS, err, "%u", tasks) < 0)
		return error_result(err);

	/* Otherwise swap would be a way round. A kernel without it has no such file. */
	write_text(group.dir, name_of(number, "memory.swap.max").text,
		   rate(limits.host_memory).text);

	/* Even "max" would turn throttling on for the whole disk. */
	if (is_new && !limits.io_bps && !limits.io_iops)
		return 0;
	return set(number, CGROUP_IO, err, "%u:%u rbps=%s wbps=%s riops=%s wiops=%s",
		   major(group.device), minor(group.device), bps.text, bps.text, iops.text,
		   iops.text);
}

int cgroup_move(pid_t pid, const char *path, struct error *err)
{
	char text[16];
	struct statfs status;
	auto_fd int dir = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (dir >= 0 && (fstatfs(dir, &status) < 0 || status.f_type != CGROUP2_SUPER_MAGIC))
		return error_set(err, ENOTSUP, "%s is not a cgroup of version 2", path);
	(void)snprintf(text, sizeof(text), "%d", pid);
	if (dir < 0 || write_text(dir, "cgroup.procs", text) < 0)
		return error_errno(err, "entering the cgroup %s", path);
	return 0;
}

bool cgroup_ran_out_of_memory(uint64_t number)
{
	char text[256];
	auto_fd int fd =
		openat(group.dir, name_of(number, "memory.events").text, O_RDONLY | O_CLOEXEC);
	return pread_text(fd, text, sizeof(text)) && !strstr(text, "\noom 0\n") &&
	       !strstr(text, "\noom_kill 0\n");
}

static void remove_by(uint64_t number, uint64_t deadline)
{
	struct name name = name_of(number, NULL);
	if (unlinkat(group.dir, name.text, AT_REMOVEDIR) == 0 || errno != EBUSY)
		return;

	char text[128];
	auto_fd int events =
		openat(group.dir, name_of(number, "cgroup.events").text, O_RDONLY | O_CLOEXEC);
	while (pread_text(events, text, sizeof(text)) && strstr(text, "populated 1") &&
	       wait_for(events, POLLPRI, deadline) == 0)
		;
	if (unlinkat(group.dir, name.text, AT_REMOVEDIR) < 0 && errno != ENOENT)
		daemon_log("removing %s/%s: %s", group.path, name.text, strerrordesc_np(errno));
}

void cgroup_remove(uint64_t number)
{
	if (number && group.dir >= 0)
		remove_by(number, now_ns() + EMPTYING_NS);
}

struct sweep {
	const uint64_t *kept;
	size_t count;
	uint64_t deadline;
};

/* A VMM that was not yet recorded exits by itself, now that its daemon has. */
static int sweep_entry(void *context, const char *name, struct error *err)
{
	const struct sweep *sweep = context;
	uint64_t number = strtoull(name, NULL, 16);
	bool is_left = strcmp(name, name_of(number, NULL).text) == 0;

	(void)err;
	for (size_t i = 0; i < sweep->count; i++)
		is_left &= sweep->kept[i] != number;
	if (is_left)
		remove_by(number, sweep->deadline);
	return 0;
}

void cgroup_sweep(const uint64_t *kept, size_t count)
{
	struct error err;
	struct sweep sweep = { kept, count, now_ns() + EMPTYING_NS };

	if (group.dir >= 0 && tree_for_each(group.dir, sweep_entry, &sweep, &err) < 0)
		daemon_log("%s", err.message);
}
