/* vm.stats: what VMs cost the host. */
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>

#include "daemon/api/call.h"
#include "daemon/vm/describe.h"
#include "service/allocated.h"
#include "store/file_usage.h"

#define CPU_WINDOW_MS 100

struct store_use {
	int dir;
	struct file_usage all;
	struct file_usage disk;
};

static int add_file(void *context, const char *name, struct error *err)
{
	(void)err;
	struct store_use *use = context;
	struct file_usage usage = file_usage(use->dir, name);

	use->all.private += usage.private;
	use->all.shared += usage.shared;
	if (starts_with(name, FILE_DISK)) {
		use->disk.private += usage.private;
		use->disk.shared += usage.shared;
	}
	return 0;
}

static void set_number(json_t *stats, const char *key, uint64_t value)
{
	json_object_set_new(stats, key, json_integer((json_int_t)value));
}

static pid_t pid_of(const json_t *vm)
{
	return (pid_t)json_integer_value(json_object_get(vm, "pid"));
}

static void add_store(json_t *stats)
{
	struct error ignored; /* It has just been removed, and takes nothing. */
	auto_fd int dir =
		openat(host.store.vms, json_text(stats, "id"), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct store_use use = { .dir = dir };

	tree_for_each(dir, add_file, &use, &ignored);
	set_number(stats, "disk_private", use.disk.private);
	set_number(stats, "disk_shared", use.disk.shared);
	set_number(stats, "store_private", use.all.private);
	set_number(stats, "store_shared", use.all.shared);
}

/* A borrower's file pages count as shared even while no relative happens to have them mapped. */
static void add_memory(json_t *stats)
{
	static const char *const own[] = { "RssAnon:", "VmSwap:", "VmPTE:", NULL };
	static const char *const mapped[] = { "RssFile:", "RssShmem:", NULL };
	char path[32];
	(void)snprintf(path, sizeof(path), "/proc/%d/status", pid_of(stats));

	uint64_t private = proc_sum_kib(path, own), files = proc_sum_kib(path, mapped);
	bool borrows = strcmp(json_text(stats, "ram"), "borrowed") == 0;
	set_number(stats, "memory_private", private + (borrows ? 0 : files));
	set_number(stats, "memory_shared", borrows ? files : 0);
}

static void add_cpu(json_t *list)
{
	size_t count = json_array_size(list);
	auto_free uint64_t *before = allocated(calloc(count + 1, sizeof(*before)));

	uint64_t start = now_ns();
	for (size_t i = 0; i < count; i++)
		before[i] = process_cpu_ns(pid_of(json_array_get(list, i)));
	poll(NULL, 0, count ? CPU_WINDOW_MS : 0);

	uint64_t window = now_ns() - start;
	for (size_t i = 0; i < count; i++) {
		json_t *stats = json_array_get(list, i);
		uint64_t used = MAX(process_cpu_ns(pid_of(stats)), before[i]);
		uint64_t permille = (used - before[i]) * 1000 / window;
		json_object_set_new(stats, "cpu_ms", json_milliseconds(used));
		json_object_set_new(stats, "cpu_percent", json_real((double)permille / 10));
	}
}

/* Those that are named, in that order, or else those that have not ended. */
static json_t *choose(const struct call *call, struct error *err)
{
	const json_t *names = param(call, "vms");
	if (!names) {
		auto_json json_t *listed = list_vms(false);
		return json_incref(json_object_get(listed, "vms")) ?: json_array();
	}

	auto_json json_t *vms = json_array();
	for (size_t i = 0; i < json_array_size(names); i++) {
		auto_vm struct vm *vm =
			registry_find(json_string_value(json_array_get(names, i)), err);
		if (!vm)
			return NULL;
		json_array_append_new(vms, vm_describe(vm));
	}
	return take_ptr(vms);
}

int method_stats(struct call *call, struct error *err)
{
	static const char *const kept[] = { "id", "name", "state", "ram", "pid", "memory" };
	auto_json json_t *list = json_array();
	auto_json json_t *vms = choose(call, err);
	if (!vms)
		return error_result(err);

	for (size_t i = 0; i < json_array_size(vms); i++) {
		json_t *stats = allocated(json_object());
		for (size_t k = 0; k < ARRAY_SIZE(kept); k++)
			json_mirror(stats, json_array_get(vms, i), kept[k]);
		json_array_append_new(list, stats);
		add_memory(stats);
		add_store(stats);
	}
	add_cpu(list);
	call->result = json_pack("{sO}", "vms", list);
	return 0;
}
