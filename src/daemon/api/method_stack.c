/* Methods that act on a whole stack. */
#include "daemon/host/parallel.h"
#include "daemon/ops/fork.h"
#include "daemon/vm/stack.h"
#include "daemon/vm/volumes.h"

struct stack_fork {
	struct vm *parents[STACK_MAX_MEMBERS];
	size_t parent_count;
	size_t acquired;
	struct fork *forks;
	size_t count;
	struct phases phases;
};

static void stack_fork_drop(struct stack_fork *all)
{
	for (size_t i = 0; i < all->count; i++)
		fork_drop(&all->forks[i]);
	free(all->forks);
	for (size_t i = 0; i < all->parent_count; i++)
		(i < all->acquired ? vm_release : vm_unref)(&all->parents[i]);
}

static int check_free(struct daemon *daemon, const char *name, struct error *err)
{
	__attribute__((cleanup(stack_fork_drop))) struct stack_fork other = { 0 };
	other.parent_count = stack_members(daemon, name, other.parents);
	if (other.parent_count > 0 || volumes_are_kept(&daemon->store, name))
		return error_set(
			err, EEXIST,
			"the name %s is taken by %s; choose another, or run `vmctl compose "
			"-p %s down --volumes`",
			name, other.parent_count ? "a stack" : "the volumes of a stack", name);
	return 0;
}

/* Oldest first, so that two of these cannot wait for each other. */
static int acquire_parents(struct stack_fork *all, struct call *call, struct error *err)
{
	const char *stack = param_text(call, "stack");
	all->parent_count = stack_members(call->daemon, stack, all->parents);
	if (all->parent_count == 0)
		return error_set(err, ENOENT, "no such stack: %s; `vmctl compose up` makes it",
				 stack);

	for (; all->acquired < all->parent_count; all->acquired++)
		if (call_acquire_found(&all->parents[all->acquired], err) < 0)
			return error_result(err);
	all->forks = calloc(all->parent_count, sizeof(*all->forks));
	return all->forks ? 0 : error_errno(err, "forking %s", stack);
}

static int reserve(struct stack_fork *all, struct call *call, struct error *err)
{
	const char *stack = param_text(call, "name");

	while (all->count < all->parent_count) {
		struct vm *parent = all->parents[all->count];
		struct fork *fork = &all->forks[all->count++];
		char name[2 * NAME_SIZE + 2];
		(void)snprintf(name, sizeof(name), "%s-%s-1", stack, parent->member.service);

		*fork = fork_new(call, parent);
		if (fork_reserve(fork, call, name, stack, err) < 0)
			return error_wrap(err, "%s", parent->name);
	}
	phase_end(&all->phases, "network");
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
	phase_end(&all->phases, phase);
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
	return capture_conclude(&fork->capture, err);
}

/*
 * No parent runs again until the last has stopped, so no copy has received what another has yet to
 * send. What was on its way between them is lost, as packets may be.
 */
static int capture_instant(struct stack_fork *all, struct error *err)
{
	struct error later;
	int result = take_step(all, freeze, "freeze", err);

	for (size_t i = 0; i < all->count; i++)
		if (capture_thaw(&all->forks[i].capture, result < 0 ? &later : err) < 0)
			result = error_result(err);
	phase_end(&all->phases, "thaw");
	return result < 0 ? result : take_step(all, conclude, "seal", err);
}

static void report(struct call *call, const struct stack_fork *all)
{
	json_t *children = json_array();
	uint64_t pause_ns = 0;

	for (size_t i = 0; i < all->count; i++) {
		json_array_append_new(children, json_string(all->forks[i].vms[0]->id));
		pause_ns = MAX(pause_ns, all->forks[i].capture.pause_ns);
	}
	call->result = json_pack("{sO so}", "stack", param(call, "name"), "children", children);
	call_report_capture(call, "stack_fork", &all->phases, pause_ns);
}

static bool replay(struct call *call, const struct stack_fork *all)
{
	auto_json json_t *made = call->key ? registry_describe(call->daemon, call->key) : NULL;
	if (json_array_size(made) == 0)
		return false;

	report(call, all);
	for (size_t i = 0; i < json_array_size(made); i++)
		json_array_append(json_object_get(call->result, "children"),
				  json_object_get(json_array_get(made, i), "id"));
	return true;
}

int method_stack_fork(struct call *call, struct error *err)
{
	__attribute__((
		cleanup(stack_fork_drop))) struct stack_fork all = { .phases = phases_start() };
	if (replay(call, &all))
		return 0;
	if (check_free(call->daemon, param_text(call, "name"), err) < 0 ||
	    acquire_parents(&all, call, err) < 0 || call_check_reflink(call, err) < 0)
		return error_result(err);

	if (reserve(&all, call, err) < 0 || take_step(&all, fork_capture_ahead, "ahead", err) < 0 ||
	    take_step(&all, catch_up, "catch_up", err) < 0 || capture_instant(&all, err) < 0 ||
	    take_step(&all, fork_restore, "restore", err) < 0 ||
	    forks_run(all.forks, all.count, err) < 0 || forks_commit(all.forks, all.count, err) < 0)
		return error_wrap(err, "cannot fork the stack %s", param_text(call, "stack"));
	phase_end(&all.phases, "ready");
	report(call, &all);
	return 0;
}

int method_stack_remove_volumes(struct call *call, struct error *err)
{
	return volumes_remove(&call->daemon->store, param_text(call, "stack"), err);
}
