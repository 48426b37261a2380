#include "daemon/ops/fork.h"

#include "daemon/host/parallel.h"
#include "daemon/ops/limit_spec.h"
#include "daemon/ops/monitor.h"
#include "daemon/ops/network_spec.h"
#include "daemon/ops/spare.h"
#include "daemon/vm/capacity.h"
#include "daemon/vm/identity.h"
#include "daemon/vm/network.h"
#include "daemon/vm/stack.h"
#include "daemon/watch/health.h"
#include "daemon/watch/restart.h"
#include "store/file_copy.h"

struct fork fork_new(const struct call *call, struct vm *parent)
{
	bool stays_own = param_number(call, "count", 1) == 1 && parent->run.ram == RAM_OWN &&
			 call->daemon->store.reflink;
	return (struct fork){
		.parent = parent,
		.mode = param_ram_mode(call, stays_own ? RAM_OWN : RAM_BORROWED),
		.capture = NO_CAPTURE,
		.phases = phases_start(),
	};
}

void fork_drop(struct fork *fork)
{
	capture_drop(&fork->capture);
	for (size_t i = 0; i < fork->count; i++) {
		close_fd(&fork->children[i].identity_stream);
		launch_drop(&fork->children[i].launch);
		vm_release(&fork->vms[i]);
		spare_end_clone(fork->spec.has_network);
	}
	spec_free(&fork->spec);
	free(fork->children);
	free((void *)fork->vms);
}

static int add_child(struct fork *fork, const struct call *call, const char *name,
		     struct error *err)
{
	size_t index = fork->count + 1;

	char numbered[NAME_SIZE + 24];
	if (name && param(call, "count")) {
		(void)snprintf(numbered, sizeof(numbered), "%s-%zu", name, index);
		name = numbered;
	}
	if (name && !name_is_valid(name))
		return error_set(err, EINVAL, "the name %s is too long: the limit is %d", name,
				 NAME_SIZE - 1);

	struct vm *vm = registry_reserve(call->daemon, name, err);
	if (!vm)
		return error_result(err);
	memcpy(vm->parent, fork->parent->id, sizeof(vm->parent));
	vm->index = (uint32_t)index;
	vm->key = call->key ? strdup(call->key) : NULL;
	vm->working_set = fork->working_set;
	vm->health = health_get(fork->parent);

	struct child *child = &fork->children[fork->count];
	fork->vms[fork->count++] = vm;
	spare_begin_clone();
	child->identity_stream = -1;
	return launch_init(&child->launch, vm, &fork->spec, false, err);
}

static int make_spec(struct fork *fork, struct call *call, struct error *err)
{
	auto_json json_t *json = json_copy(fork->parent->spec.json);

	network_spec_inherit(json);
	if (network_spec_apply(json, call, err) < 0 || limit_spec_apply(json, call, err) < 0)
		return error_result(err);
	return spec_parse(&fork->spec, json, err);
}

/* Ahead of the capture, so that a port which is taken costs the parent nothing. */
static int connect_child(void *context, size_t index, struct error *err)
{
	struct launch *launch = &((struct fork *)context)->children[index].launch;
	return network_connect(launch->vm, &launch->spec, err);
}

int fork_reserve(struct fork *fork, struct call *call, const char *name, const char *stack,
		 struct error *err)
{
	size_t wanted = param_number(call, "count", 1);
	bool has_ended = vm_has_ended(fork->parent);
	if (make_spec(fork, call, err) < 0 ||
	    (!has_ended && capacity_check(fork->parent, wanted, fork->mode, err) < 0))
		return error_result(err);

	fork->vms = (struct vm **)calloc(wanted, sizeof(struct vm *));
	fork->children = calloc(wanted, sizeof(struct child));
	if (!fork->vms || !fork->children)
		return error_errno(err, "making %zu children", wanted);

	fork->working_set = vm_working_set(fork->parent);

	do
		if (add_child(fork, call, name, err) < 0)
			return error_result(err);
	while (fork->count < wanted);

	if (stack) {
		struct member member = fork->parent->member;
		copy_text(member.stack, stack);
		if (stack_enter(fork->vms[0], &member, err) < 0)
			return error_result(err);
	}
	if (!fork->spec.has_network || has_ended)
		return 0;
	if (parallel_for(fork->count, connect_child, fork, err) < 0)
		return error_result(err);
	phase_end(&fork->phases, "network");
	return 0;
}

static int copy_ended(const struct vm *parent, struct launch *child, struct error *err)
{
	auto_fd int dir = vm_open_dir(parent, err);
	if (dir < 0)
		return dir;
	child->run = parent->run;
	return spec_copy_files(&child->spec, dir, child->dir, err);
}

int fork_capture_ahead(struct fork *fork, struct error *err)
{
	struct launch *first = &fork->children[0].launch;
	enum ram_goal goal = fork->mode == RAM_OWN ? RAM_KEEP : RAM_FREEZE;

	if (vm_has_ended(fork->parent))
		return copy_ended(fork->parent, first, err);
	if (capture_init(&fork->capture, fork->parent, goal, first->dir, err) < 0 ||
	    launch_spawn(first, err) < 0)
		return error_result(err);
	return capture_ahead(&fork->capture, &fork->working_set, &fork->phases, err);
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
int fork_restore(struct fork *fork, struct error *err)
{
	if (vm_has_ended(fork->parent))
		return 0;
	if (parallel_for(fork->count - 1, make_sibling, fork, err) < 0)
		return error_result(err);
	if (fork->count > 1)
		phase_end(&fork->phases, "siblings");

	if (restore_child(fork, &fork->children[0].launch, err) < 0)
		return error_result(err);
	phase_end(&fork->phases, "restore");
	return 0;
}

#define for_each_child(fork, child, forks, fork_count)                                             \
	for (struct fork * (fork) = (forks); (fork) < (forks) + (fork_count); (fork)++)            \
		for (struct child * (child) = (fork)->children;                                    \
		     (child) < (fork)->children + (fork)->count; (child)++)

int forks_run(struct fork *forks, size_t count, struct error *err)
{
	for_each_child (fork, child, forks, count)
		if (child->launch.vmm >= 0 &&
		    identity_begin(child->launch.vm, fork->spec.agent, &child->launch.run,
				   child->launch.vmm, &child->identity_stream, err) < 0)
			return launch_explain(&child->launch, err);
	for_each_child (fork, child, forks, count)
		if (identity_finish(&child->launch.run, child->launch.vmm, child->identity_stream,
				    err) < 0)
			return launch_explain(&child->launch, err);

	for (struct fork *fork = forks; fork < forks + count; fork++) {
		const struct launch *first = &fork->children[0].launch;
		if (fork->spec.agent && first->vmm >= 0)
			monitor_learn_working_set(first->vm, fork->parent, &first->run,
						  fork->spec.memory, 0);
		phase_end(&fork->phases, "ready");
	}
	return 0;
}

static void take_back(struct fork *forks, size_t count)
{
	const struct store *store = &forks->parent->daemon->store;
	struct error ignored;

	for_each_child (fork, child, forks, count)
		if (!child->launch.staging.name[0])
			store_remove(store, store->vms, child->launch.vm->id, &ignored);
}

static int record_child(void *context, size_t index, struct error *err)
{
	return launch_record(&((struct fork *)context)->children[index].launch, err);
}

/* The last child's rename commits them all: see `commits_with`. */
int forks_commit(struct fork *forks, size_t count, struct error *err)
{
	const struct store *store = &forks->parent->daemon->store;
	const struct fork *last_fork = &forks[count - 1];
	const struct staging *last = &last_fork->children[last_fork->count - 1].launch.staging;

	for_each_child (fork, child, forks, count)
		memcpy(child->launch.vm->commits_with, last->name, sizeof(last->name));
	for (struct fork *fork = forks; fork < forks + count; fork++)
		if (parallel_for(fork->count, record_child, fork, err) < 0)
			return error_result(err);
	for_each_child (fork, child, forks, count) {
		if (staging_commit(&child->launch.staging, store->vms, child->launch.vm->id, err) <
		    0) {
			take_back(forks, count);
			return error_result(err);
		}
	}

	for_each_child (fork, child, forks, count)
		launch_hand_over(&child->launch);
	for (struct fork *fork = forks; fork < forks + count; fork++) {
		registry_list(fork->vms, fork->count);
		if (vm_has_ended(fork->parent))
			restart_schedule(fork->vms[0]);
		phase_end(&fork->phases, "commit");
	}
	return 0;
}
