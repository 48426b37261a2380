/* vm.fork: the parent is captured straight into its first child, and the others are copies of that.
 */
#include <fcntl.h>
#include <string.h>

#include "daemon/call.h"
#include "daemon/capture.h"
#include "daemon/identity.h"
#include "daemon/launch.h"
#include "daemon/monitor.h"

struct child {
	struct launch launch;
	int identity_stream;
};

struct fork {
	struct vm *parent;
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
	return launch_init(&child->launch, vm, &fork->parent->spec, false, err);
}

static int add_children(struct fork *fork, const struct call *call, struct error *err)
{
	size_t wanted = param_number(call, "count", 1);
	fork->vms = (struct vm **)calloc(wanted, sizeof(struct vm *));
	fork->children = calloc(wanted, sizeof(struct child));
	if (!fork->vms || !fork->children)
		return error_errno(err, "making %zu children", wanted);

	pthread_mutex_lock(&call->daemon->lock);
	fork->working_set = fork->parent->working_set;
	pthread_mutex_unlock(&call->daemon->lock);

	do
		if (add_child(fork, call, err) < 0)
			return error_result(err);
	while (fork->count < wanted);
	return 0;
}

static int make_files(struct fork *fork, struct error *err)
{
	struct launch *first = &fork->children[0].launch;

	if (capture_init(&fork->capture, fork->parent, first->dir, err) < 0 ||
	    launch_spawn(first, err) < 0 ||
	    capture_run(&fork->capture, &fork->working_set, &fork->phases, err) < 0)
		return error_result(err);

	for (size_t i = 1; i < fork->count; i++) {
		struct launch *launch = &fork->children[i].launch;
		if (capture_copy_files(&launch->spec, first->dir, launch->dir, err) < 0 ||
		    launch_spawn(launch, err) < 0)
			return error_result(err);
		auto_fd int ram = openat(launch->dir, FILE_RAM, O_RDONLY | O_CLOEXEC);
		working_set_prefetch(&fork->working_set, ram, launch->spec.memory);
	}
	if (fork->count > 1)
		phase_end(&fork->phases, "siblings");
	return 0;
}

static int restore(struct fork *fork, struct error *err)
{
	for (size_t i = 0; i < fork->count; i++)
		if (launch_restore(&fork->children[i].launch, fork->capture.state, err) < 0)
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
					  spec->memory);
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

/* Takes `children`. */
static void report(struct call *call, const struct fork *fork, json_t *children)
{
	call->result =
		json_pack("{so ss ss}", "children", children, "ram", "own", "parent_ram", "own");
	call_report_capture(call, fork->capture.pause_ns);
	phases_report(&fork->phases, call->result);
}

static bool replay(struct call *call, const struct fork *fork)
{
	auto_json json_t *made = call->key ? registry_describe(call->daemon, call->key) : NULL;
	if (json_array_size(made) == 0)
		return false;

	json_t *ids = json_array();
	for (size_t i = 0; i < json_array_size(made); i++)
		json_array_append(ids, json_object_get(json_array_get(made, i), "id"));
	report(call, fork, ids);
	return true;
}

int method_fork(struct call *call, struct error *err)
{
	auto_acquired struct vm *parent = NULL;
	__attribute__((cleanup(fork_drop))) struct fork fork = {
		.capture = NO_CAPTURE,
		.phases = phases_start(),
	};
	if (replay(call, &fork))
		return 0;

	fork.parent = parent = call_acquire(call, err);
	if (!parent || call_need_live(parent, "fork", err) < 0 || call_check_reflink(call, err) < 0)
		return error_result(err);

	if (add_children(&fork, call, err) < 0 || make_files(&fork, err) < 0 ||
	    restore(&fork, err) < 0 || (!param_flag(call, "paused") && run(&fork, err) < 0) ||
	    commit(&fork, err) < 0)
		return error_wrap(err, "cannot fork %s", parent->name);

	json_t *ids = json_array();
	for (size_t i = 0; i < fork.count; i++)
		json_array_append_new(ids, json_string(fork.vms[i]->id));
	report(call, &fork, ids);
	return 0;
}
