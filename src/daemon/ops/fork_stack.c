/* Forks all the members of a stack, by taking each step of fork.h for all of them together. */
#include "daemon/host/parallel.h"
#include "daemon/ops/fork.h"
#include "daemon/ops/lifecycle.h"
#include "daemon/vm/volumes.h"
#include "service/allocated.h"

struct stack_fork {
	struct vm_list members;
	struct vm *acquired[STACK_MAX_MEMBERS];
	struct fork *forks;
	size_t count;
	struct phases *phases;

	/* The folders that the new stack's members share. */
	json_t *mounts;
	struct staging pending;
	struct folder_copies volumes;
};

static void release_parents(struct stack_fork *all)
{
	for (size_t i = 0; i < all->count; i++) {
		capture_drop(&all->forks[i].capture);
		vm_release(&all->acquired[i]);
	}
}

static void stack_fork_drop(struct stack_fork *all)
{
	release_parents(all);
	for (size_t i = 0; i < all->count; i++)
		fork_drop(&all->forks[i]);
	free(all->forks);
	folder_copies_end(&all->volumes);
	staging_drop(&all->pending);
	json_decref(all->mounts);
	vm_list_free(&all->members);
}

static int check_free(const char *name, struct error *err)
{
	auto_vm_list struct vm_list others = registry_in_stack(name);
	if (others.count > 0 || volumes_exist(name))
		return error_set(
			err, EEXIST,
			"the name %s is taken by %s; choose another, or run `vmctl compose "
			"-p %s down --volumes`",
			name, others.count ? "a stack" : "the volumes of a stack", name);
	return 0;
}

/* Oldest first, so that two of these cannot wait for each other. */
static int acquire_parents(struct stack_fork *all, const char *stack,
			   const struct fork_options *options, struct error *err)
{
	all->members = registry_in_stack(stack);
	all->forks = allocated(calloc(all->members.count + 1, sizeof(*all->forks)));

	for (size_t i = 0; i < MIN(all->members.count, STACK_MAX_MEMBERS); i++) {
		struct vm *member = all->members.vms[i];
		if (vm_steady_state(member) == VM_NEW || !member->member.replica)
			continue;
		all->acquired[all->count] = lifecycle_acquire(member, err);
		if (!all->acquired[all->count])
			return error_result(err);
		all->forks[all->count++] = fork_new(member, options);
		json_array_extend(all->mounts, member->spec.mounts);
		if (lifecycle_need_whole(member, err) < 0)
			return error_result(err);
	}
	if (all->count == 0)
		return error_set(err, ENOENT, "no such stack: %s; `vmctl compose up` makes it",
				 stack);
	return 0;
}

static int add_volumes(struct stack_fork *all, const struct fork *fork, struct error *err)
{
	auto_fd int dir = vm_open_dir(fork->parent, err);
	struct site from = vm_site(fork->parent, dir), to = launch_site(&fork->children[0].launch);
	return dir < 0 ? dir : folder_copies_add(&all->volumes, &from, &to, true, err);
}

static int reserve(struct stack_fork *all, const char *stack, struct error *err)
{
	if (mounts_have_folders(all->mounts) && staging_create(&all->pending, &host.store, err) < 0)
		return error_result(err);

	for (struct fork *fork = all->forks; fork < all->forks + all->count; fork++) {
		const struct member *member = &fork->parent->member;
		char name[3 * NAME_SIZE];
		(void)snprintf(name, sizeof(name), "%s-%s-%u", stack, member->service,
			       member->replica);
		fork->all_mounts = all->mounts;
		fork->pending = all->pending.dir;
		if (fork_reserve(fork, name, stack, err) < 0 || add_volumes(all, fork, err) < 0)
			return error_wrap(err, "%s", fork->parent->name);
	}
	phase_end(all->phases, "network");
	return 0;
}

struct step {
	struct stack_fork *all;
	int (*run)(struct fork *fork, struct error *err);
};

static int take_step_in(void *context, size_t index, struct error *err)
{
	const struct step *step = context;
	struct fork *fork = &step->all->forks[index];
	return step->run(fork, err) < 0 ? error_wrap(err, "%s", fork->parent->name) : 0;
}

static int take_step(struct stack_fork *all, int (*run)(struct fork *, struct error *),
		     const char *phase, struct error *err)
{
	int result = parallel_for(all->count, take_step_in, &(struct step){ all, run }, err);
	phase_end(all->phases, phase);
	return result;
}

static int catch_up(struct fork *fork, struct error *err)
{
	return capture_catch_up(&fork->capture, err);
}

static int freeze(struct fork *fork, struct error *err)
{
	return capture_freeze(&fork->capture, err);
}

static int conclude(struct fork *fork, struct error *err)
{
	return capture_conclude(&fork->capture, err) < 0 ? error_result(err)
							 : fork_leave_parent(fork, err);
}

/*
 * No parent runs again until the last has stopped, so no copy has received what another has yet to
 * send. What was on its way between them is lost, as packets may be.
 */
static int capture_instant(struct stack_fork *all, struct error *err)
{
	struct error later;
	int result =
		take_step(all, freeze, "freeze", err) ?: folder_copies_update(&all->volumes, err);

	for (size_t i = 0; i < all->count; i++) {
		struct capture *capture = &all->forks[i].capture;
		if (capture_thaw(capture, result < 0 ? &later : err) < 0)
			result = error_result(err);
		all->phases->pause_ns = MAX(all->phases->pause_ns, capture->pause_ns);
	}
	phase_end(all->phases, "thaw");
	if (result == 0)
		result = take_step(all, conclude, "seal", err);
	release_parents(all);
	return result;
}

int op_fork_stack(const char *stack, const struct fork_options *options, struct fork_result *result,
		  struct error *err)
{
	__attribute__((cleanup(stack_fork_drop))) struct stack_fork all = {
		.phases = &result->phases, .mounts = json_array(), .pending = NO_STAGING
	};
	if (check_free(options->name, err) < 0 || acquire_parents(&all, stack, options, err) < 0 ||
	    host_check_reflink(options->require_reflink, err) < 0)
		return error_result(err);

	if (reserve(&all, options->name, err) < 0 || folder_copies_update(&all.volumes, err) < 0 ||
	    take_step(&all, fork_capture_ahead, "ahead", err) < 0 ||
	    take_step(&all, catch_up, "catch_up", err) < 0 || capture_instant(&all, err) < 0 ||
	    take_step(&all, fork_restore, "restore", err) < 0 ||
	    forks_finish(all.forks, all.count, result->children, err) < 0)
		return error_wrap(err, "cannot fork the stack %s", stack);
	phase_end(all.phases, "ready");
	return 0;
}
