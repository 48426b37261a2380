/* Methods that describe VMs and the daemon, or wait for a change. None of them acquires a VM. */
#include "daemon/api/call.h"
#include "daemon/ops/spare.h"
#include "daemon/vm/counters.h"
#include "daemon/vm/describe.h"
#include "daemon/vm/events.h"
#include "service/prometheus.h"

json_t *list_vms(bool all)
{
	auto_vm_list struct vm_list list = registry_all();
	json_t *vms = json_array(), *starting = json_array();

	for (size_t i = 0; i < list.count; i++) {
		bool is_new = vm_steady_state(list.vms[i]) == VM_NEW;
		auto_json json_t *vm = vm_describe(list.vms[i]);
		const char *state = json_text(vm, "state");
		bool has_ended = strcmp(state, "stopped") == 0 || strcmp(state, "failed") == 0;
		if (all || !has_ended || json_is_true(json_object_get(vm, "restarting")))
			json_array_append(is_new ? starting : vms, vm);
	}
	return json_pack("{so so}", "vms", vms, "starting", starting);
}

int method_list(struct call *call, struct error *err)
{
	call->result = list_vms(param_flag(call, "all"));
	return call->result ? 0 : error_set(err, ENOMEM, "listing the VMs: out of memory");
}

int method_inspect(struct call *call, struct error *err)
{
	auto_vm struct vm *vm = call_find(call, err);
	if (!vm)
		return error_result(err);
	call->result = vm_describe(vm);
	return 0;
}

/* The operation that ends a VM may go on to remove it, or to schedule its restart. */
static bool has_ended(const struct vm *vm)
{
	return vm_has_ended(vm) && !vm->is_acquired;
}

static bool has_verdict(const struct vm *vm)
{
	return !vm_state_is_passing(vm->state) && (vm_has_ended(vm) || !vm->spec.health.command ||
						   vm->health.status != HEALTH_STARTING);
}

static int check_healthy(struct vm *vm, const json_t *description, struct error *err)
{
	const json_t *health = json_object_get(description, "health");
	const json_t *exit_code = json_object_get(description, "exit_code");
	const char *state = json_text(description, "state");

	if (strcmp(json_text(health, "status"), health_name(HEALTH_UNHEALTHY)) == 0)
		return error_set(err, EBUSY, "%s is unhealthy: its check has failed %lld times\n%s",
				 vm->name, json_integer_value(json_object_get(health, "failures")),
				 json_text(health, "output"));
	if (strcmp(state, "stopped") != 0 && strcmp(state, "failed") != 0)
		return 0;

	char how[32] = "stopped";
	auto_fd int dir = vm_open_dir(vm, err);
	auto_json json_t *tail = vm_log_tail(dir);
	if (json_is_integer(exit_code))
		(void)snprintf(how, sizeof(how), "exited with %lld", json_integer_value(exit_code));
	return error_set(err, EHOSTDOWN, "%s %s before it was healthy\n%s", vm->name, how,
			 json_string_value(tail));
}

int method_wait(struct call *call, struct error *err)
{
	bool healthy = param_flag(call, "healthy");
	auto_vm struct vm *vm = call_find(call, err);
	if (!vm) {
		call->result = registry_recall(param_text(call, "vm"));
		return call->result ? 0 : error_result(err);
	}

	if (vm_await(vm, healthy ? has_verdict : has_ended, WAIT_UNLESS(call->socket), err) < 0)
		return error_result(err);
	call->result = registry_recall(vm->id) ?: vm_describe(vm);
	return healthy ? check_healthy(vm, call->result, err) : 0;
}

int method_events(struct call *call, struct error *err)
{
	struct wait wait = { call->socket, -1,
			     now_ns() + param_number(call, "timeout_ms", 0) * NS_PER_MS };

	(void)err;
	call->result = events_after(param_number(call, "cursor", 0), wait);
	return 0;
}

static void print_gauge(FILE *out, const char *name, const char *labels, uint64_t value,
			const char *help)
{
	prometheus_heading(out, name, "gauge", help);
	prometheus_sample(out, name, "", labels, (double)value);
}

static void print_states(FILE *out)
{
	static const enum vm_state shown[] = { VM_RUNNING, VM_PAUSED, VM_HIBERNATED, VM_STOPPED,
					       VM_FAILED };
	auto_vm_list struct vm_list all = registry_all();
	double counts[VM_STATES] = { 0 };

	for (size_t i = 0; i < all.count; i++)
		counts[vm_steady_state(all.vms[i])]++;
	counts[VM_PAUSED] += counts[VM_AWAITING_ROOM];
	counts[VM_HIBERNATED] += counts[VM_HIBERNATED_PAUSED];

	prometheus_heading(out, "vmfork_vms", "gauge", "VMs, by their state.");
	for (size_t i = 0; i < ARRAY_SIZE(shown); i++) {
		char labels[32];
		(void)snprintf(labels, sizeof(labels), "state=\"%s\"", vm_state_name(shown[i]));
		prometheus_sample(out, "vmfork_vms", "", labels, counts[shown[i]]);
	}
}

int method_metrics(struct call *call, struct error *err)
{
	auto_free char *text = NULL;
	uint64_t total, available;
	size_t size;
	FILE *out = open_memstream(&text, &size);
	if (!out)
		return error_errno(err, "writing the metrics");

	store_space(&host.store, &total, &available);
	print_states(out);
	print_gauge(out, "vmfork_store_size_bytes", "", total,
		    "The size of the store's file system.");
	print_gauge(out, "vmfork_store_free_bytes", "", available, "What is free of that.");
	print_gauge(out, "vmfork_connections", "", call->connections, "Connections to the socket.");
	print_gauge(out, "vmfork_spare_vmms", "", spare_count(), "VMMs that are ready for a VM.");
	print_gauge(out, "vmfork_build_info", "version=\"" VMFORK_VERSION "\"", 1,
		    "The daemon's version.");
	counters_print(out);
	if (fclose(out) != 0)
		return error_errno(err, "writing the metrics");
	call->result = json_pack("{ss}", "text", text);
	return 0;
}
