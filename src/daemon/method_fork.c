/* vm.fork: the parent is captured once, into its first child, and the others copy from that. */
#include <string.h>

#include "daemon/call.h"
#include "daemon/capacity.h"
#include "daemon/capture.h"
#include "daemon/identity.h"
#include "daemon/launch.h"
#include "daemon/monitor.h"
#include "daemon/network.h"
#include "daemon/network_spec.h"
#include "daemon/parallel.h"
#include "store/file_copy.h"

struct child {
	struct launch launch;
	int identity_stream;
};

struct fork {
	struct vm *parent;
	struct spec spec; /* The children's, as is the mode. */
	enum ram_mode mode;
	struct working_set working_set;
	struct capture capture;
	struct phases phases;
	size_t count;
	struct vm **vms;
	struct child *children;
};

static void fork_drop(struct fork *fork)
{
	capture_drop(&fork->capture);
	for (size_t i = 0; i < fork->count; i++) {
		close_fd(&fork->children[i].identity_stream);
		launch_drop(&fork->children[i].launch);
		vm_release(&fork->vms[i]);
	}
	spec_free(&fork->spec);
	free(fork->children);
	free((void *)fork->vms);
}

static int add_child(struct fork *fork, const struct call *call, struct error *err)
{
	const char *name = param_text(call, "name");
	size_t index = fork->count + 1;

	char numbered[NAME_SIZE + 24];
	if (name && param(call, "count")) {
		(void)snprintf(numbered, sizeof(numbered), "%s-%zu", name, index);
		name = numbered;
		if (!name_is_valid(name))
			return error_set(err, EINVAL, "the name %s is too long: the limit is %d",
					 name, NAME_SIZE - 1);
	}

	struct vm *vm = registry_reserve(call->daemon, name, err);
	if (!vm)
		return error_result(err);
	memcpy(vm->parent, fork->parent->id, sizeof(vm->parent));
	vm->index = (uint32_t)index;
	vm->key = call->key ? strdup(call->key) : NULL;
	vm->working_set = fork->working_set;

	struct child *child = &fork->children[fork->count];
	fork->vms[fork->count++] = vm;
	child->identity_stream = -1;
	return launch_init(&child->launch, vm, &fork->spec, false, err);
}

static int make_spec(struct fork *fork, struct call *call, struct error *err)
{
	auto_json json_t *json = json_copy(fork->parent->spec.json);

	network_spec_inherit(json);
	if (network_spec_apply(json, call, err) < 0)
		return error_result(err);
	return spec_parse(&fork->spec, json, err);
}

/* Ahead of the capture, so that a port which is taken costs the parent nothing. */
static int connect_child(void *context, size_t index, struct error *err)
{
	struct launch *launch = &((struct fork *)context)->children[index].launch;
	return network_connect(launch->vm, &launch->spec, err);
}

static int add_children(struct fork *fork, const struct call *call, struct error *err)
{
	size_t wanted = param_number(call, "count", 1);
	fork->vms = (struct vm **)calloc(wanted, sizeof(struct vm *));
	fork->children = calloc(wanted, sizeof(struct child));
	if (!fork->vms || !fork->children)
		return error_errno(err, "making %zu children", wanted);

	fork->working_set = vm_working_set(fork->parent);

	do
		if (add_child(fork, call, err) < 0)
			return error_result(err);
	while (fork->count < wanted);

	if (!fork->spec.has_network)
		return 0;
	if (parallel_for(fork->count, connect_child, fork, err) < 0)
		return error_result(err);
	phase_end(&fork->phases, "network");
	return 0;
}

static int capture(struct fork *fork, struct error *err)
{
	struct launch *first = &fork->children[0].launch;
	enum ram_goal goal = fork->mode == RAM_OWN ? RAM_KEEP : RAM_FREEZE;

	if (capture_init(&fork->capture, fork->parent, goal, first->dir, err) < 0 ||
	    launch_spawn(first, err) < 0)
		return error_result(err);
	return capture_run(&fork->capture, &fork->working_set, &fork->phases, err);
}

static int give_ram(struct fork *fork, struct launch *launch, struct error *err)
{
	const struct ram_capture *ram = &fork->capture.ram;
	const struct launch *first = &fork->children[0].launch;

	if (!ram->is_frozen && launch == first)
		return launch_own_ram(launch, err);

	if (ram->is_frozen) {
		if (launch_frozen_ram(launch, &ram->frozen, fork->mode, err) < 0)
			return error_result(err);
	} else if (file_copy_named(first->dir, launch->dir, FILE_RAM, err) < 0 ||
		   launch_own_ram(launch, err) < 0) {
		return error_result(err);
	}
	launch_prefetch(launch, &fork->working_set);
	return 0;
}

static int restore_child(struct fork *fork, struct launch *launch, struct error *err)
{
	if (give_ram(fork, launch, err) < 0)
		return error_result(err);
	return launch_restore(launch, fork->capture.state, err);
}

static int make_sibling(void *context, size_t index, struct error *err)
{
	struct fork *fork = context;
	struct launch *launch = &fork->children[index + 1].launch;

	if (spec_copy_files(&launch->spec, fork->children[0].launch.dir, launch->dir, err) < 0 ||
	    launch_spawn(launch, err) < 0)
		return error_result(err);
	return restore_child(fork, launch, err);
}

/* The first child comes last, because the others copy its files. */
static int restore(struct fork *fork, struct error *err)
{
	if (parallel_for(fork->count - 1, make_sibling, fork, err) < 0)
		return error_result(err);
	if (fork->count > 1)
		phase_end(&fork->phases, "siblings");

	if (restore_child(fork, &fork->children[0].launch, err) < 0)
		return error_result(err);
	phase_end(&fork->phases, "restore");
	return 0;
}

static int run(struct fork *fork, struct error *err)
{
	struct child *end = fork->children + fork->count;
	const struct spec *spec = &fork->parent->spec;

	for (struct child *child = fork->children; child < end; child++)
		if (identity_begin(child->launch.vm, spec->agent, &child->launch.run,
				   child->launch.vmm, &child->identity_stream, err) < 0)
			return launch_explain(&child->launch, err);
	for (struct child *child = fork->children; child < end; child++)
		if (identity_finish(&child->launch.run, child->launch.vmm, child->identity_stream,
				    err) < 0)
			return launch_explain(&child->launch, err);

	if (spec->agent)
		monitor_learn_working_set(fork->vms[0], fork->parent, &fork->children[0].launch.run,
					  spec->memory, 0);
	phase_end(&fork->phases, "ready");
	return 0;
}

/* The last child's rename commits them all: see `commits_with`. */
static int commit(struct fork *fork, struct error *err)
{
	const struct store *store = &fork->parent->daemon->store;
	const struct staging *last = &fork->children[fork->count - 1].launch.staging;

	for (size_t i = 0; i < fork->count; i++) {
		memcpy(fork->vms[i]->commits_with, last->name, sizeof(last->name));
		if (launch_record(&fork->children[i].launch, err) < 0)
			return error_result(err);
	}
	for (size_t i = 0; i < fork->count; i++) {
		if (staging_commit(&fork->children[i].launch.staging, store->vms, fork->vms[i]->id,
				   err) < 0) {
			struct error ignored;
			while (i-- > 0)
				store_remove(store, store->vms, fork->vms[i]->id, &ignored);
			return error_result(err);
		}
	}

	for (size_t i = 0; i < fork->count; i++)
		launch_hand_over(&fork->children[i].launch);
	registry_list(fork->vms, fork->count);
	phase_end(&fork->phases, "commit");
	return 0;
}

static void report(struct call *call, const struct fork *fork, const json_t *children,
		   const char *ram, const char *parent_ram)
{
	call->result =
		json_pack("{sO ss ss}", "children", children, "ram", ram, "parent_ram", parent_ram);
	call_report_capture(call, fork->capture.pause_ns);
	phases_report(&fork->phases, call->result);
}

int fork_acquired(struct call *call, struct vm *parent, struct error *err)
{
	size_t count = param_number(call, "count", 1);
	bool stays_own = count == 1 && parent->run.ram == RAM_OWN && call->daemon->store.reflink;
	__attribute__((cleanup(fork_drop))) struct fork fork = {
		.parent = parent,
		.mode = param_ram_mode(call, stays_own ? RAM_OWN : RAM_BORROWED),
		.capture = NO_CAPTURE,
		.phases = phases_start(),
	};
	if (call_need_started(parent, "fork", err) < 0 || call_check_reflink(call, err) < 0)
		return error_result(err);

	if (make_spec(&fork, call, err) < 0 || capacity_check(parent, count, fork.mode, err) < 0 ||
	    add_children(&fork, call, err) < 0 || capture(&fork, err) < 0 ||
	    restore(&fork, err) < 0 || (!param_flag(call, "paused") && run(&fork, err) < 0) ||
	    commit(&fork, err) < 0)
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
