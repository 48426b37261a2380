#include "daemon/vm/vm.h"

#include <fcntl.h>
#include <string.h>

#include "daemon/host/vmm_client.h"
#include "daemon/ram/frozen.h"
#include "daemon/vm/network.h"
#include "daemon/vm/stack.h"
#include "daemon/watch/health.h"

#define TAIL_BYTES 3000
#define TAIL_LINES 40

static const char *const state_names[] = {
	[VM_RUNNING] = "running", [VM_PAUSED] = "paused", [VM_HIBERNATED] = "hibernated",
	[VM_STOPPED] = "stopped", [VM_FAILED] = "failed",
};

static const char *const health_names[] = {
	[HEALTH_STARTING] = "starting",
	[HEALTH_HEALTHY] = "healthy",
	[HEALTH_UNHEALTHY] = "unhealthy",
};

const char *vm_state_name(enum vm_state state)
{
	return state_names[state];
}

int vm_open_dir(const struct vm *vm, struct error *err)
{
	int dir = openat(vm->daemon->store.vms, vm->id, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return dir < 0 ? error_errno(err, "opening the directory of VM %s", vm->name) : dir;
}

int vm_open_dir_when_ready(struct vm *vm, const struct process *vmm, uint64_t not_before,
			   struct error *err)
{
	struct daemon *daemon = vm->daemon;

	pthread_mutex_lock(&daemon->lock);
	while (vm_has_vmm(vm, vmm) && now_ns() < not_before)
		thread_wait_until(&daemon->changed, &daemon->lock, not_before);
	while (vm_has_vmm(vm, vmm) && (vm->acquired || !vm_is_ready(vm)))
		pthread_cond_wait(&daemon->changed, &daemon->lock);
	/* Under the lock, because a rollback swaps the directory. */
	int dir = vm_has_vmm(vm, vmm) ? vm_open_dir(vm, err)
				      : error_set(err, EHOSTDOWN, "its VMM has gone");
	pthread_mutex_unlock(&daemon->lock);
	return dir;
}

int vm_connect(const struct vm *vm, struct error *err)
{
	auto_fd int dir = vm_open_dir(vm, err);
	return dir < 0 ? dir : vmm_connect(dir, err);
}

void vm_remove_ram(int dir)
{
	if (unlinkat(dir, FILE_STATE, 0) == 0)
		(void)fsync(dir);
	(void)unlinkat(dir, FILE_RAM, 0);
	frozen_sweep(dir, 0, true);
}

void vm_set_run(struct vm *vm, const struct vm_run *run)
{
	pthread_mutex_lock(&vm->daemon->lock);
	vm->run = *run;
	pthread_cond_broadcast(&vm->daemon->changed);
	pthread_mutex_unlock(&vm->daemon->lock);
}

struct working_set vm_working_set(const struct vm *vm)
{
	pthread_mutex_lock(&vm->daemon->lock);
	struct working_set set = vm->working_set;
	pthread_mutex_unlock(&vm->daemon->lock);
	return set;
}

void vm_swap_spec(struct vm *vm, struct spec *spec)
{
	pthread_mutex_lock(&vm->daemon->lock);
	struct spec previous = vm->spec;
	vm->spec = *spec;
	pthread_cond_broadcast(&vm->daemon->changed);
	pthread_mutex_unlock(&vm->daemon->lock);
	*spec = previous;
}

int vm_write_record(struct vm *vm, const struct spec *spec, const struct vm_run *run, int dir,
		    struct error *err)
{
	struct working_set set = vm_working_set(vm);
	json_t *working_set = working_set_to_json(&set);

	auto_json json_t *record = json_pack(
		"{ss ss ss ss si sI ss* sb ss sO so ss si ss sb sb si so sb sb ss so* si ss sb sI}",
		"id", vm->id, "name", vm->name, "parent", vm->parent, "snapshot", vm->snapshot,
		"index", (int)vm->index, "created_ns", (json_int_t)vm->created_ns, "key", vm->key,
		"auto_remove", vm->auto_remove, "commits_with", vm->commits_with, "spec",
		spec->json, "working_set", working_set, "state", state_names[run->state], "pid",
		run->vmm.pid, "birth", run->vmm.birth, "awaits_identity", run->awaits_identity,
		"stop_requested", run->stop_requested, "exit_code", run->exit_code, "error",
		json_printable(run->error), "only_woke", run->only_woke, "was_paused",
		run->was_paused, "address", address_text(vm->address).text, "member",
		member_to_json(&vm->member), "restart_count", (int)vm->restarts.count, "health",
		health_names[health_get(vm).status], "awaits_room", run->awaits_room, "cgroup",
		(json_int_t)run->vmm.cgroup);

	/* A sync would slow down every fork: a new clone's record is left to its watcher. */
	bool durable = vm->listed || (!vm->parent[0] && !vm->snapshot[0]);
	return json_write_file(dir, FILE_RECORD, record, durable, err);
}

int vm_save(struct vm *vm, struct error *err)
{
	auto_fd int dir = vm_open_dir(vm, err);
	return dir < 0 ? dir : vm_write_record(vm, &vm->spec, &vm->run, dir, err);
}

static int load_run(struct vm_run *run, json_t *record, struct error *err)
{
	const char *state, *birth, *error;
	int pid, awaits_identity, stop_requested, only_woke, was_paused;
	json_error_t problem;

	*run = NEW_RUN;
	if (json_unpack_ex(record, &problem, 0, "{ss si ss sb sb si ss sb sb}", "state", &state,
			   "pid", &pid, "birth", &birth, "awaits_identity", &awaits_identity,
			   "stop_requested", &stop_requested, "exit_code", &run->exit_code, "error",
			   &error, "only_woke", &only_woke, "was_paused", &was_paused) < 0)
		return error_set(err, EBADMSG, "its " FILE_RECORD " is invalid: %s", problem.text);

	run->state = VM_RUNNING;
	while (run->state < VM_FAILED && strcmp(state, state_names[run->state]) != 0)
		run->state++;
	run->awaits_identity = awaits_identity;
	run->only_woke = only_woke;
	run->was_paused = was_paused;
	run->awaits_room = json_is_true(json_object_get(record, "awaits_room"));
	run->stop_requested = stop_requested;
	copy_text(run->error, error);
	if (process_find(&run->vmm, pid, birth))
		run->vmm.cgroup = (uint64_t)json_integer_value(json_object_get(record, "cgroup"));
	return 0;
}

int vm_load(struct vm *vm, int dir, struct error *err)
{
	auto_json json_t *record = json_read_file(dir, FILE_RECORD, err);
	if (!record)
		return error_result(err);

	const char *id, *name, *parent, *snapshot, *commits_with, *address, *key = NULL;
	int index, auto_remove;
	json_int_t created_ns;
	json_t *spec;
	json_error_t problem;
	if (json_unpack_ex(record, &problem, 0, "{ss ss ss ss si sI s?s sb ss so ss}", "id", &id,
			   "name", &name, "parent", &parent, "snapshot", &snapshot, "index", &index,
			   "created_ns", &created_ns, "key", &key, "auto_remove", &auto_remove,
			   "commits_with", &commits_with, "spec", &spec, "address", &address) < 0)
		return error_set(err, EBADMSG, "its " FILE_RECORD " is invalid: %s", problem.text);
	if (!name_is_valid(name))
		return error_set(err, EBADMSG, "its " FILE_RECORD " has an invalid name");
	if (spec_parse(&vm->spec, spec, err) < 0 || load_run(&vm->run, record, err) < 0 ||
	    member_from_json(&vm->member, json_object_get(record, "member"), err) < 0)
		return error_result(err);

	copy_text(vm->id, id);
	copy_text(vm->name, name);
	copy_text(vm->parent, parent);
	copy_text(vm->snapshot, snapshot);
	copy_text(vm->commits_with, commits_with);
	address_parse(address, &vm->address);
	vm->index = (uint32_t)index;
	vm->created_ns = (uint64_t)created_ns;
	vm->key = key ? strdup(key) : NULL;
	vm->auto_remove = auto_remove;
	vm->working_set = working_set_from_json(json_object_get(record, "working_set"));
	vm->restarts.count = (uint32_t)json_integer_value(json_object_get(record, "restart_count"));
	for (size_t i = 0; i < ARRAY_SIZE(health_names); i++)
		if (strcmp(json_text(record, "health"), health_names[i]) == 0)
			vm->health.status = (enum health_status)i;
	return 0;
}

void vm_clear(struct vm *vm)
{
	spec_free(&vm->spec);
	free(take_ptr(vm->key));
	json_decref(take_ptr(vm->member.aliases));
}

json_t *vm_log_tail(int dir)
{
	char text[TAIL_BYTES + 1];
	auto_fd int log = openat(dir, FILE_LOG, O_RDONLY | O_CLOEXEC);
	off_t size = lseek(log, 0, SEEK_END);
	ssize_t length = pread(log, text, TAIL_BYTES, MAX(size - TAIL_BYTES, 0));

	length = MAX(length, 0);
	while (length > 0 && (text[length - 1] == '\n' || text[length - 1] == '\r'))
		length--;
	text[length] = '\0';

	/* Back over whole lines. */
	const char *start = size > TAIL_BYTES && memchr(text, '\n', (size_t)length) ? NULL : text;
	for (ssize_t i = length - 1, lines = 0; i >= 0 && lines < TAIL_LINES; i--) {
		if (text[i] == '\0')
			text[i] = '?';
		if (text[i] == '\n' && (++lines == TAIL_LINES || size > TAIL_BYTES))
			start = text + i + 1;
	}
	return json_printable(start ? start : text);
}

static const char *unless_empty(const char *text)
{
	return text[0] ? text : NULL;
}

/* Under the lock. */
static json_t *describe_service(const struct vm *vm)
{
	const struct spec *spec = &vm->spec;
	const struct health *health = &vm->health;
	json_t *checked = !spec->health.command || vm_has_ended(vm)
				  ? NULL
				  : json_pack("{ss si so}", "status", health_names[health->status],
					      "failures", (int)health->failures, "output",
					      json_printable(health->output));

	return json_pack("{ss? ss? so? ss si sb ss? ss? so}", "image", spec->image, "image_id",
			 spec->image_id, "health", checked, "restart", spec->restart.text,
			 "restart_count", (int)vm->restarts.count, "restarting",
			 vm->restarts.due && vm_has_ended(vm), "stack",
			 unless_empty(vm->member.stack), "service",
			 unless_empty(vm->member.service), "disks", spec_describe_disks(spec));
}

json_t *vm_describe(struct vm *vm)
{
	pthread_mutex_lock(&vm->daemon->lock);
	auto_spec struct spec spec = spec_share(&vm->spec);
	struct vm_run run = vm->run;
	auto_json json_t *changing =
		json_pack("{sb ss so sI}", "awaits_room", vm_awaits_room(vm), "network",
			  spec.has_network ? "nat" : "none", "allow",
			  spec.allow ? json_incref(spec.allow) : json_array(), "idle_timeout_ms",
			  (json_int_t)(spec.idle_timeout_ns / NS_PER_MS));
	network_describe(vm, changing);
	json_object_update_new(changing, describe_service(vm));
	pthread_mutex_unlock(&vm->daemon->lock);

	struct error ignored;
	bool failed = run.state == VM_FAILED;
	auto_fd int dir = failed ? vm_open_dir(vm, &ignored) : -1;

	json_t *description = json_pack(
		"{ss ss ss ss? ss? so ss si sI sI sb so? so sO? so ss? ss? sb si so? so? so?}",
		"id", vm->id, "name", vm->name, "state", state_names[run.state], "parent",
		unless_empty(vm->parent), "snapshot", unless_empty(vm->snapshot), "created",
		json_timestamp(vm->created_ns), "ram", ram_mode_name(run.ram), "cpus",
		(int)spec.cpus, "memory", (json_int_t)spec.memory, "disk_size",
		(json_int_t)spec.disks[0].size, "agent", spec.agent, "pid",
		run.vmm.pid ? json_integer(run.vmm.pid) : NULL, "labels",
		spec.labels ? json_incref(spec.labels) : json_object(), "command", spec.command,
		"env", spec.env ? json_incref(spec.env) : json_array(), "workdir", spec.workdir,
		"user", spec.user, "auto_remove", vm->auto_remove, "allow_fork",
		(int)spec.allow_fork, "exit_code",
		run.exit_code >= 0 ? json_integer(run.exit_code) : NULL, "error",
		failed ? json_printable(run.error) : NULL, "console_tail",
		failed ? vm_log_tail(dir) : NULL);
	json_object_update(description, changing);
	json_object_update_new(description, spec_describe_limits(&spec));
	return description;
}
