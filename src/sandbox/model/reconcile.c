#include "sandbox/model/reconcile.h"

#include <poll.h>

#include "base/io.h"
#include "sandbox/model/leases.h"
#include "sandbox/model/pool.h"
#include "sandbox/util/backend.h"
#include "sandbox/util/bytes.h"

#define TICK_MS 1000
/* Events tell of nearly everything at once. This is for what they do not. */
#define SWEEP_NS (30 * NS_PER_S)
#define LIST_TIMEOUT_MS 30000
#define JOB_GAP_MS 5

/* A call that may block, with a thread of its own. */
struct job {
	void (*run)(const char *subject);
	char subject[NAME_SIZE], group[NAME_SIZE];
};

/* A subject has one job at a time. A group's jobs begin one by one, so as not to flood vmforkd. */
static void *run_job(void *argument)
{
	auto_free struct job *job = argument;
	auto_free char *name = text_format("job %s", job->subject);
	auto_name_lock struct name_lock only_job = name_lock_try(name);
	if (!only_job.entry)
		return NULL;

	struct name_lock turn = name_lock_take("jobs %s", job->group);
	poll(NULL, 0, JOB_GAP_MS);
	name_lock_release(&turn);
	job->run(job->subject);
	return NULL;
}

/* If there is no thread to be had, the next tick or sweep tries again. */
static void start_job(void (*run)(const char *subject), const char *subject, const char *group)
{
	struct job *job = allocated(malloc(sizeof(*job)));
	job->run = run;
	copy_text(job->subject, subject);
	copy_text(job->group, group);
	if (thread_start(run_job, job, &(struct error){ 0 }) < 0)
		free(job);
}

/* A VM's name is locked from before the VM exists until it has a lease, or is to be removed. */
static void remove_if_stray(const char *id, const char *name)
{
	struct own_name own;
	if (!state_parse_name(name, &own))
		return;

	auto_name_lock struct name_lock lock = name_lock_try(own.text);
	if (lock.entry && !leases_have(id))
		start_job(backend_remove, id, own.text);
}

static json_t *read_states(bool removes_strays, struct error *err)
{
	uint64_t since = now_ns();
	struct call call = { "vm.list", json_pack("{sb}", "all", true), LIST_TIMEOUT_MS };
	auto_json json_t *listed = backend_call(&call, err);
	if (!listed)
		return NULL;

	json_t *states = json_object(), *vm;
	size_t i;
	json_array_foreach (json_object_get(listed, "vms"), i, vm) {
		json_object_set(states, json_text(vm, "id"), json_object_get(vm, "state"));
		if (removes_strays)
			remove_if_stray(json_text(vm, "id"), json_text(vm, "name"));
	}
	pools_note_states(states, since);
	return states;
}

json_t *reconcile_states(struct error *err)
{
	return read_states(false, err);
}

static bool sweep(void)
{
	struct error ignored;
	auto_json json_t *states = read_states(true, &ignored);
	auto_json json_t *listed =
		backend_call(&(struct call){ "snapshot.list", NULL, LIST_TIMEOUT_MS }, &ignored);
	struct own_name own;
	const json_t *each;
	size_t i;

	json_array_foreach (json_object_get(listed, "snapshots"), i, each)
		if (state_parse_name(json_text(each, "name"), &own) &&
		    json_text_is(each, "name", own.text) && !templates_use(own.text))
			start_job(templates_collect, own.text, own.text);
	return states && listed;
}

/* Returns false if events have been lost. */
static bool follow(struct vmfork_events *events)
{
	auto_json json_t *losses = json_object();
	struct vmfork_result *event;
	bool is_complete = true;

	for (; vmfork_events_next(events, &event, NULL) > 0; vmfork_result_free(event)) {
		const char *type = vmfork_result_string(event, "type") ?: "";
		const char *id = vmfork_result_string(event, "vm") ?: "";

		is_complete &= strcmp(type, "lost") != 0;
		if (strcmp(type, "created") == 0)
			remove_if_stray(id, vmfork_result_string(event, "name") ?: "");
		if (type[0] && strstr("hibernated stopped failed removed rollback", type))
			json_object_set_new(losses, id, json_string(type));
	}
	pools_note_states(losses, 0);
	return is_complete;
}

static _Noreturn void *watch_store(void *store)
{
	struct vmfork_events *events = NULL;
	uint64_t tick_at = 0, sweep_at = 0;

	for (;;) {
		if (now_ns() >= tick_at) {
			tick_at = now_ns() + TICK_MS * NS_PER_MS;
			if (!events && vmfork_events_open(store, NULL, &events, NULL) == 0)
				sweep_at = 0;
			if (atomic_exchange(&backend_was_interrupted, false) ||
			    now_ns() >= sweep_at)
				sweep_at = sweep() ? now_ns() + SWEEP_NS : 0;
		}
		vmfork_step(store, NULL);
		if (events && !follow(events))
			sweep_at = 0;
		wait_for(vmfork_fd(store), POLLIN, MIN(tick_at, vmfork_deadline(store)));
	}
}

static void expire(const char *id)
{
	struct error err;
	if (leases_end(id, true, &err) < 0)
		daemon_log_about(id, NULL, "cannot end its lease: %s", err.message);
}

static _Noreturn void *watch_leases(void *unused)
{
	for ((void)unused;; poll(NULL, 0, TICK_MS)) {
		auto_records struct lease **expired = leases_expired();
		for (struct lease **each = expired; *each; each++)
			start_job(expire, (*each)->id, (*each)->tenant);
	}
}

int reconcile_start(struct error *err)
{
	struct vmfork_store *store;
	if (backend_open(LIST_TIMEOUT_MS, &store, err) < 0 ||
	    thread_start(watch_store, store, err) < 0)
		return error_result(err);
	return thread_start(watch_leases, NULL, err);
}
