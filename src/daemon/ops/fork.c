#include "daemon/ops/fork.h"

#include "daemon/host/parallel.h"
#include "daemon/host/spec_edit.h"
#include "daemon/ops/lifecycle.h"
#include "daemon/ops/own.h"
#include "daemon/ops/remount.h"
#include "daemon/vm/capacity.h"
#include "daemon/vm/change.h"
#include "daemon/vm/identity.h"
#include "daemon/vm/stack.h"
#include "daemon/vm/volumes.h"
#include "service/allocated.h"
#include "service/name_lock.h"
#include "store/file_copy.h"

#define MANY_CHILDREN 8

struct fork fork_new(struct vm *parent, const struct fork_options *options)
{
	bool is_lone = !options->ram && options->count <= 1 && host.store.reflink &&
		       (parent->run.ram == RAM_OWN || parent->becomes_own);
	return (struct fork){
		.options = options,
		.parent = parent,
		.child_state = vm_has_ended(parent) ? parent->steady
			       : options->paused    ? VM_PAUSED
						    : VM_RUNNING,
		.mode = is_lone && vm_has_ended(parent) ? RAM_OWN : options->ram ?: RAM_BORROWED,
		.becomes_own = is_lone && !vm_has_ended(parent),
		.source = spare_source(host.store.vms, parent->id),
		.working_set = vm_working_set(parent),
		.capture = NO_CAPTURE,
		.phases = phases_start(),
		.state = -1,
		.pending = -1,
		.frozen = NO_FROZEN,
	};
}

void fork_drop(struct fork *fork)
{
	capture_drop(&fork->capture);
	close_fd(&fork->state);
	frozen_close(&fork->frozen);
	for (struct child *child = fork->children; child < fork->children + fork->count; child++) {
		close_fd(&child->identity_stream);
		launch_drop(&child->launch);
		vm_release(&child->launch.vm);
	}
	spec_free(&fork->spec);
	free(fork->children);
}

static int add_child(struct fork *fork, const char *name, const char *stack, struct error *err)
{
	size_t index = fork->count + 1;

	char numbered[NAME_SIZE + 24];
	if (name && fork->options->count) {
		(void)snprintf(numbered, sizeof(numbered), "%s-%zu", name, index);
		name = numbered;
	}
	if (name && !name_is_valid(name))
		return error_set(err, EINVAL, "the name %s is too long: the limit is %d", name,
				 NAME_SIZE - 1);

	auto_vm struct vm *vm = vm_new(name, fork->options->key);
	struct member member = fork->parent->member;
	copy_text(member.stack, stack ?: "");
	memcpy(vm->parent, fork->parent->id, sizeof(vm->parent));
	vm->index = (uint32_t)index;
	copy_text(vm->owner, fork->options->owner ?: "");
	vm->spec = spec_share(&fork->spec);
	vm->working_set = fork->working_set;
	vm->health = vm_health(fork->parent);
	if (stack_add(vm, &member, NULL, err) < 0)
		return error_result(err);

	struct child *child = &fork->children[fork->count++];
	child->identity_stream = -1;
	if (launch_init(&child->launch, take_ptr(vm), &fork->spec, false, err) < 0)
		return error_result(err);
	child->launch.source = fork->source;
	child->launch.pending = fork->pending;
	child->launch.remounts = fork->remounts;
	vm_set_becomes_own(child->launch.vm, child->launch.dir, fork->becomes_own);
	return 0;
}

/* Children that are still being made count toward a key's limit, so the lock is held only here. */
static int add_children(struct fork *fork, size_t wanted, const char *name, const char *stack,
			struct error *err)
{
	const struct fork_options *options = fork->options;
	auto_name_lock struct name_lock lock = { 0 };

	if (options->key_limit) {
		lock = name_lock_take("key %s", options->key);
		auto_vm_list struct vm_list made = registry_with_key(options->key);
		if (made.count + wanted > options->key_limit)
			return error_set(err, EUSERS,
					 "cannot make %zu more: --allow-fork lets this family of "
					 "VMs make %zu, and "
					 "it has %zu; remove some on the host with `vmctl rm`",
					 wanted, options->key_limit, made.count);
	}
	if (!vm_has_ended(fork->parent) &&
	    capacity_check(fork->parent, wanted, fork->mode, err) < 0)
		return error_result(err);

	fork->children = allocated(calloc(wanted, sizeof(struct child)));
	do
		if (add_child(fork, name, stack, err) < 0)
			return error_result(err);
	while (fork->count < wanted);
	return 0;
}

/* The first child is connected ahead of the capture, so a taken port costs the parent nothing. */
int fork_reserve(struct fork *fork, const char *name, const char *stack, struct error *err)
{
	struct clone_mounts how = { fork->all_mounts, stack, fork->options->shares_folders };
	auto_json json_t *base = json_copy(fork->parent->spec.json);

	json_object_set_new(base, "mounts", mounts_for_clone(fork->parent->spec.mounts, how));
	if (spec_edit_clone(&fork->spec, base, fork->options->settings, err) < 0 ||
	    remount_spec(&fork->remounts, &fork->spec, &fork->options->files, err) < 0 ||
	    add_children(fork, fork->options->count ?: 1, name, stack, err) < 0)
		return error_result(err);
	if (vm_has_ended(fork->parent))
		return 0;
	if (launch_connect(&fork->children[0].launch, err) < 0)
		return error_result(err);
	phase_end(&fork->phases, "network");
	return 0;
}

static int copy_ended(const struct vm *parent, struct launch *child, struct error *err)
{
	auto_fd int dir = vm_open_dir(parent, err);
	if (dir < 0)
		return dir;
	struct site from = vm_site(parent, dir), to = launch_site(child);
	child->run = parent->run;
	return spec_copy_files(&child->spec, dir, child->dir, err)
		       ?: folders_duplicate(&from, &to, err);
}

int fork_capture_ahead(struct fork *fork, struct error *err)
{
	struct launch *first = &fork->children[0].launch;
	struct site site = launch_site(first);
	enum ram_goal goal = fork->count < MANY_CHILDREN ? RAM_FREEZE : RAM_FREEZE_FOR_MANY;

	if (vm_has_ended(fork->parent))
		return copy_ended(fork->parent, first, err);
	if (capture_init(&fork->capture, fork->parent, fork->mode == RAM_OWN ? RAM_KEEP : goal,
			 first->dir, err) < 0 ||
	    launch_spawn(first, err) < 0 || capture_add_folders(&fork->capture, &site, err) < 0)
		return error_result(err);
	if (fork->mode == RAM_BORROWED) {
		vm_set_becomes_own(fork->parent, fork->capture.ram.dir, fork->becomes_own);
		fork->capture.ram.borrower = first;
	}
	return capture_ahead(&fork->capture, &fork->working_set, &fork->phases, err);
}

/* The parent's directory may change from here on, so borrowers link to the first child's files. */
int fork_leave_parent(struct fork *fork, struct error *err)
{
	struct ram_capture *ram = &fork->capture.ram;
	int first = fork->children[0].launch.dir;

	if (ram->is_frozen) {
		if (fork->mode == RAM_BORROWED &&
		    frozen_give(&ram->frozen, first, RAM_BORROWED, err) < 0)
			return error_result(err);
		fork->frozen = ram->frozen;
		fork->frozen.dir = first;
		ram->frozen = NO_FROZEN;
		owning_note_fork(fork->frozen.inodes[FROZEN_BASE]);
	}
	fork->state = take_fd(&fork->capture.state);
	fork->phases.pause_ns = fork->capture.pause_ns;
	capture_drop(&fork->capture);
	return 0;
}

static int give_ram(struct fork *fork, struct launch *launch, struct error *err)
{
	const struct launch *first = &fork->children[0].launch;
	bool is_frozen = fork->frozen.base >= 0;

	if (launch == first && !is_frozen)
		return launch_own_ram(launch, err);
	if (launch == first && fork->mode == RAM_BORROWED)
		return launch_borrow_ram(launch, &fork->frozen, err);

	if (is_frozen) {
		if (launch_frozen_ram(launch, &fork->frozen, fork->mode, err) < 0)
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
	return launch_restore(launch, fork->state, err);
}

static int make_sibling(void *context, size_t index, struct error *err)
{
	struct fork *fork = context;
	struct launch *launch = &fork->children[index + 1].launch;
	const struct launch *first = &fork->children[0].launch;
	struct site from = launch_site(first), to = launch_site(launch);

	if (spec_copy_files(&launch->spec, first->dir, launch->dir, err) < 0 ||
	    folders_duplicate(&from, &to, err) < 0)
		return error_result(err);
	if (!vm_state_has_ended(fork->child_state))
		return launch_spawn(launch, err) ?: restore_child(fork, launch, err);
	launch->run = first->run;
	return 0;
}

/* The first child comes last, because the others copy its files. */
int fork_restore(struct fork *fork, struct error *err)
{
	if (parallel_for(fork->count - 1, make_sibling, fork, err) < 0)
		return error_result(err);
	if (vm_state_has_ended(fork->child_state))
		return 0;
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

/* Each step is for every child, so that no child's hooks wait for traffic behind another's. */
static int run_children(struct fork *forks, size_t count, struct error *err)
{
	for_each_child (fork, child, forks, count)
		if (fork->child_state == VM_RUNNING &&
		    (remount_guest(&child->launch, err) < 0 ||
		     identity_begin(child->launch.vm, GREETING_CLONED, child->launch.vmm,
				    &child->identity_stream, err) < 0))
			return launch_explain(&child->launch, err);
	for_each_child (fork, child, forks, count)
		if (identity_admit(child->launch.vmm, &child->identity_stream, err) < 0)
			return launch_explain(&child->launch, err);
	for_each_child (fork, child, forks, count) {
		if (identity_finish(child->launch.vmm, &child->identity_stream, err) < 0)
			return launch_explain(&child->launch, err);
		child->launch.run.greeting = GREETING_NONE;
	}

	for (struct fork *fork = forks; fork < forks + count; fork++) {
		const struct launch *first = &fork->children[0].launch;
		if (fork->spec.agent && fork->child_state == VM_RUNNING)
			launch_learn_working_set(first->vm, fork->parent, &first->run, 0);
		phase_end(&fork->phases, "ready");
	}
	return 0;
}

static void take_back(struct fork *forks, size_t count)
{
	struct error ignored;

	for_each_child (fork, child, forks, count)
		if (!child->launch.staging.name[0])
			store_remove(&host.store, host.store.vms, child->launch.vm->id, &ignored);
}

static int record_child(void *context, size_t index, struct error *err)
{
	struct fork *fork = context;
	return launch_record(&fork->children[index].launch, fork->child_state, err);
}

/* The last child's rename commits them all: see `commits_with`. */
static int commit(struct fork *forks, size_t count, struct error *err)
{
	const struct fork *last_fork = &forks[count - 1];
	const struct staging *last = &last_fork->children[last_fork->count - 1].launch.staging;

	for_each_child (fork, child, forks, count)
		memcpy(child->launch.vm->commits_with, last->name, sizeof(last->name));
	for (struct fork *fork = forks; fork < forks + count; fork++)
		if (parallel_for(fork->count, record_child, fork, err) < 0 ||
		    operation_check(err) < 0)
			return error_result(err);
	if (forks->pending >= 0 && volumes_commit(forks->pending, err) < 0)
		return error_result(err);
	for_each_child (fork, child, forks, count) {
		if (staging_commit(&child->launch.staging, host.store.vms, child->launch.vm->id,
				   err) < 0) {
			take_back(forks, count);
			return error_result(err);
		}
	}
	return 0;
}

int forks_finish(struct fork *forks, size_t count, json_t *ids, struct error *err)
{
	if ((!forks->options->paused && run_children(forks, count, err) < 0) ||
	    commit(forks, count, err) < 0)
		return error_result(err);
	for_each_child (fork, child, forks, count) {
		launch_hand_over(&child->launch);
		vm_transition(child->launch.vm, fork->child_state);
		json_array_append_new(ids, json_string(child->launch.vm->id));
	}
	return 0;
}

int op_fork(struct vm **acquired, const struct fork_options *options, struct fork_result *result,
	    struct error *err)
{
	auto_vm struct vm *parent = vm_ref(*acquired);
	__attribute__((cleanup(fork_drop))) struct fork fork = fork_new(parent, options);
	if (lifecycle_need_whole(parent, err) < 0 ||
	    host_check_reflink(options->require_reflink, err) < 0)
		return error_result(err);

	if (fork_reserve(&fork, options->name, NULL, err) < 0 ||
	    fork_capture_ahead(&fork, err) < 0 ||
	    capture_finish(&fork.capture, &fork.phases, err) < 0 ||
	    fork_leave_parent(&fork, err) < 0)
		return err->code == EUSERS ? error_result(err)
					   : error_wrap(err, "cannot fork %s", parent->name);
	result->ram = fork.mode;
	result->parent_ram = parent->run.ram;
	if (!options->keeps_parent)
		vm_release(acquired);

	if (fork_restore(&fork, err) < 0 || forks_finish(&fork, 1, result->children, err) < 0)
		return error_wrap(err, "cannot fork %s", parent->name);
	phase_end(&fork.phases, "commit");
	result->phases = fork.phases;
	return 0;
}
