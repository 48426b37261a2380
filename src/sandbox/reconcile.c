#include "sandbox/reconcile.h"

#include <poll.h>

#include "base/io.h"
#include "sandbox/backend.h"
#include "sandbox/leases.h"
#include "sandbox/pool.h"
#include "sandbox/templates.h"

#define TICK_NS NS_PER_S
/* Events tell of nearly everything at once. This is for what they do not. */
#define SWEEP_NS (30 * NS_PER_S)
#define LIST_TIMEOUT_MS 30000

static bool is_alive(const char *state)
{
	return strcmp(state, "running") == 0 || strcmp(state, "paused") == 0;
}

static json_t *list_vms(struct error *err)
{
	uint64_t since = now_ns();
	struct call call = { "vm.list", json_pack("{sb}", "all", true), LIST_TIMEOUT_MS };
	auto_json json_t *listed = backend_call(&call, err);
	auto_json json_t *alive = json_object();
	json_t *vms = json_object_get(listed, "vms");
	const json_t *vm;
	size_t i;

	json_array_foreach (vms, i, vm)
		if (is_alive(json_text(vm, "state")))
			json_object_set(alive, json_text(vm, "id"), json_true());
	if (listed)
		pools_keep_only(alive, since);
	return json_incref(vms);
}

json_t *reconcile_states(struct error *err)
{
	auto_json json_t *vms = list_vms(err);
	json_t *states = vms ? json_object() : NULL;
	const json_t *vm;
	size_t i;

	json_array_foreach (vms, i, vm)
		json_object_set(states, json_text(vm, "id"), json_object_get(vm, "state"));
	return states;
}

/* A VM goes from its pool to a claim and on to a lease, and each overlaps the next. */
static void remove_if_stray(const char *id, const char *name)
{
	struct own_name own;
	if (!state_parse_name(name, &own) || pools_have(own.text))
		return;

	auto_claim struct claim claim = claim_try(own.text);
	if (claim.name && !leases_have(id))
		backend_remove(id);
}

static bool sweep(void)
{
	struct error ignored;
	auto_json json_t *vms = list_vms(&ignored);
	auto_json json_t *listed = backend_ask("snapshot.list", NULL, &ignored);
	struct own_name own;
	const json_t *each;
	size_t i;

	json_array_foreach (vms, i, each)
		remove_if_stray(json_text(each, "id"), json_text(each, "name"));
	json_array_foreach (json_object_get(listed, "snapshots"), i, each)
		if (state_parse_name(json_text(each, "name"), &own) &&
		    json_text_is(each, "name", own.text))
			templates_collect(own.text);
	return vms && listed;
}

/* Returns false if events have been lost. */
static bool follow(struct vmfork_events *events)
{
	static const char *const losses[] = { "hibernated", "stopped", "failed", "removed",
					      "rollback" };
	struct vmfork_result *event;
	bool is_complete = true;

	for (; vmfork_events_next(events, &event, NULL) > 0; vmfork_result_free(event)) {
		const char *type = vmfork_result_string(event, "type") ?: "";
		const char *id = vmfork_result_string(event, "vm") ?: "";

		is_complete &= strcmp(type, "lost") != 0;
		if (strcmp(type, "created") == 0)
			remove_if_stray(id, vmfork_result_string(event, "name") ?: "");
		for (size_t i = 0; i < ARRAY_SIZE(losses); i++)
			if (strcmp(type, losses[i]) == 0)
				pools_note_loss(id);
	}
	return is_complete;
}

static _Noreturn void *reconcile(void *store)
{
	struct vmfork_events *events = NULL;
	uint64_t tick_at = 0, sweep_at = 0;

	backend_work_in_background();
	for (;;) {
		if (now_ns() >= tick_at) {
			tick_at = now_ns() + TICK_NS;
			if (!events && vmfork_events_open(store, NULL, &events, NULL) == 0)
				sweep_at = 0;
			leases_expire();
			if (backend_was_interrupted() || now_ns() >= sweep_at)
				sweep_at = sweep() ? now_ns() + SWEEP_NS : 0;
		}
		vmfork_step(store, NULL);
		if (events && !follow(events))
			sweep_at = 0;
		wait_for(vmfork_fd(store), POLLIN, MIN(tick_at, vmfork_deadline(store)));
	}
}

int reconcile_start(struct error *err)
{
	struct vmfork_open_options options = { sizeof(options), 0, settings.store,
					       LIST_TIMEOUT_MS };
	struct vmfork_error *error = NULL;
	struct vmfork_store *store;

	if (backend_check(vmfork_open(&options, &store, &error), &error, err) < 0)
		return error_result(err);
	return thread_start(reconcile, store, err);
}
