#include "daemon/vm/describe.h"

#include "daemon/vm/network.h"

static const char *unless_empty(const char *text)
{
	return text[0] ? text : NULL;
}

static json_t *describe_health(const struct vm *vm)
{
	if (!vm->spec.health.command || vm_has_ended(vm))
		return NULL;
	return json_pack("{ss si so}", "status", health_name(vm->health.status), "failures",
			 (int)vm->health.failures, "output", json_printable(vm->health.output));
}

static json_t *describe_spec(const struct spec *spec)
{
	json_t *description = json_pack(
		"{si sI sI so sb so sO? so ss? ss? si ss so sI ss? ss? ss}", "cpus",
		(int)spec->cpus, "memory", (json_int_t)spec->memory, "disk_size",
		(json_int_t)spec->disks[0].size, "disks", spec_describe_disks(spec), "agent",
		spec->agent, "labels", json_incref(spec->labels) ?: json_object(), "command",
		spec->command, "env", json_incref(spec->env) ?: json_array(), "workdir",
		spec->workdir, "user", spec->user, "allow_fork", (int)spec->allow_fork, "network",
		spec->is_restricted ? "restricted"
		: spec->has_network ? "nat"
				    : "none",
		"allow", json_incref(spec->allow) ?: json_array(), "idle_timeout_ms",
		(json_int_t)(spec->idle_timeout_ns / NS_PER_MS), "image", spec->image, "image_id",
		spec->image_id, "restart", spec->restart.text ?: "no");
	json_object_update_new(description,
			       json_pack("{ss? ss? ss so ss? sb}", "netns", spec->netns, "cgroup",
					 spec->cgroup, "cpu_model", spec->cpu_model ?: "host",
					 "mounts", mounts_describe(spec->mounts), "hostname",
					 spec->hostname, "read_only", spec->read_only));
	json_object_update_new(description, spec_describe_limits(spec));
	return description;
}

static json_t *describe(struct vm *vm)
{
	hold(&vm->lock);
	const struct vm_run *run = &vm->run;
	/* An operation describes the VM as it is about to leave it. */
	bool is_busy = vm->holder && vm->holder != operation_current();

	json_t *description = json_pack(
		"{ss ss ss ss? ss? ss? ss? so ss? ss? ss so? sb sb so? si sb so? so? sn}", "id",
		vm->id, "name", vm->name, "state", vm_state_name(vm->steady), "transition",
		vm_state_is_passing(vm->state) ? vm_state_name(vm->state) : NULL, "operation",
		is_busy ? vm->holder->name : NULL, "parent", unless_empty(vm->parent), "snapshot",
		unless_empty(vm->snapshot), "created", json_timestamp(vm->created_ns), "stack",
		unless_empty(vm->member.stack), "service", unless_empty(vm->member.service), "ram",
		ram_mode_name(run->ram), "pid", run->vmm.pid ? json_integer(run->vmm.pid) : NULL,
		"auto_remove", vm->auto_remove, "awaits_room", vm->steady == VM_AWAITING_ROOM,
		"health", describe_health(vm), "restart_count", (int)vm->restarts.count,
		"restarting", vm->restarts.due && vm_has_ended(vm), "exit_code",
		run->exit_code >= 0 ? json_integer(run->exit_code) : NULL, "error",
		vm->steady == VM_FAILED ? json_printable(run->error) : NULL, "console_tail");
	json_object_set_new(description, "becomes_own",
			    json_boolean(vm->becomes_own && run->ram == RAM_BORROWED));
	json_object_set_new(description, "replica", json_integer(vm->member.replica));
	json_object_update_new(description, describe_spec(&vm->spec));
	network_describe(vm, description);
	return description;
}

json_t *vm_describe(struct vm *vm)
{
	struct error ignored;
	json_t *description = describe(vm);

	if (json_is_string(json_object_get(description, "error"))) {
		auto_fd int dir = vm_open_dir(vm, &ignored);
		json_object_set_new(description, "console_tail", vm_log_tail(dir));
	}
	return description;
}
