/* vm.fork */
#include "daemon/ops/fork.h"

static void report(struct call *call, const struct fork *fork, const json_t *children,
		   const char *ram, const char *parent_ram)
{
	call->result =
		json_pack("{sO ss ss}", "children", children, "ram", ram, "parent_ram", parent_ram);
	call_report_capture(call, "fork", &fork->phases, fork->capture.pause_ns);
}

int fork_acquired(struct call *call, struct vm *parent, struct error *err)
{
	__attribute__((cleanup(fork_drop))) struct fork fork = fork_new(call, parent);
	if (call_need_started(parent, "fork", err) < 0 || call_check_reflink(call, err) < 0)
		return error_result(err);

	if (fork_reserve(&fork, call, param_text(call, "name"), NULL, err) < 0 ||
	    fork_capture_ahead(&fork, err) < 0 ||
	    capture_finish(&fork.capture, &fork.phases, err) < 0 || fork_restore(&fork, err) < 0 ||
	    (!param_flag(call, "paused") && forks_run(&fork, 1, err) < 0) ||
	    forks_commit(&fork, 1, err) < 0)
		return error_wrap(err, "cannot fork %s", parent->name);

	auto_json json_t *ids = json_array();
	for (size_t i = 0; i < fork.count; i++)
		json_array_append_new(ids, json_string(fork.vms[i]->id));
	report(call, &fork, ids, ram_mode_name(fork.mode), ram_mode_name(parent->run.ram));
	return 0;
}

static const char *ram_of(const json_t *description)
{
	return json_string_value(json_object_get(description, "ram"));
}

static bool replay(struct call *call)
{
	auto_json json_t *made = call->key ? registry_describe(call->daemon, call->key) : NULL;
	if (json_array_size(made) == 0)
		return false;

	auto_json json_t *ids = json_array();
	for (size_t i = 0; i < json_array_size(made); i++)
		json_array_append(ids, json_object_get(json_array_get(made, i), "id"));

	/* The parent may have gone since. */
	struct error ignored;
	auto_vm struct vm *parent = call_find(call, &ignored);
	auto_json json_t *described = parent ? vm_describe(parent) : NULL;
	const char *ram = ram_of(json_array_get(made, 0));
	report(call, &(struct fork){ .phases = phases_start() }, ids, ram,
	       described ? ram_of(described) : ram);
	return true;
}

int method_fork(struct call *call, struct error *err)
{
	if (replay(call))
		return 0;
	auto_acquired struct vm *parent = call_acquire(call, err);
	return parent ? fork_acquired(call, parent, err) : error_result(err);
}
