/* Starts and probes a template's VMs. */
#include <poll.h>

#include "sandbox/model/templates.h"
#include "sandbox/util/channel.h"

#define PROBE_TIMEOUT_MS 20000

/* The snapshot may be of a sandbox that had a timeout, or older than today's --allow. */
json_t *template_source(const struct template *template)
{
	const struct profile *profile = &template->profile;

	return json_pack("{ss so ss* ss* si sO*}", "from", template->snapshot, "env",
			 variables_to_list(profile->env), "workdir", profile->workdir, "user",
			 profile->user, "idle_timeout_ms", 0, "allow",
			 strcmp(profile->network, "nat") == 0 ? settings.allow : NULL);
}

int template_restore(const struct template *template, const char *name, char id[static NAME_SIZE],
		     struct error *err)
{
	json_t *params = template_source(template);

	json_object_update_new(params,
			       json_pack("{ss ss s{ss ss}}", "name", name, "ram", "borrowed",
					 "labels", "vmfork.tenant", template->tenant,
					 "vmfork.template", template->name));
	auto_json json_t *vm = backend_ask("vm.run", params, err);
	(void)snprintf(id, NAME_SIZE, "%s", json_text(vm, "id"));
	if (vm || (err->code != ENOENT && err->code != EBADMSG))
		return vm ? 0 : error_result(err);
	err->code = EBADMSG;
	return error_wrap(err, "the template %s is broken, so create it again", template->name);
}

/*
 * If the template has no check, any answer of the agent is enough, even that there is no shell.
 * Running a command also faults in most of what a lease's first command needs.
 */
static int run_check(json_t *check, const char *id, struct error *err)
{
	json_t *command = json_incref(check) ?: json_pack("[sss]", "/bin/sh", "-c", ":");
	json_t *params = json_pack("{ss so}", "vm", id, "command", command);

	if (channel_run(params, now_ns() + PROBE_TIMEOUT_MS * NS_PER_MS, err) == 0 ||
	    (!check && err->code == ENOEXEC))
		return 0;
	return error_wrap(err, "its probe failed");
}

int template_probe(const struct template *template, const char *id, bool pauses, struct error *err)
{
	char state[NAME_SIZE];
	if (backend_vm("vm.inspect", id, PROBE_TIMEOUT_MS, state, err) < 0)
		return error_result(err);
	bool is_paused = strcmp(state, "paused") == 0;
	if (!is_paused && strcmp(state, "running") != 0)
		return error_set(err, EHOSTDOWN, "it is %s", state);

	if ((is_paused && backend_vm("vm.resume", id, PROBE_TIMEOUT_MS, NULL, err) < 0) ||
	    run_check(template->ready, id, err) < 0)
		return error_result(err);
	return pauses ? backend_vm("vm.pause", id, PROBE_TIMEOUT_MS, NULL, err) : 0;
}

/* vmforkd samples a clone at doubling intervals, so one falls in the wait. */
void template_rehearse(const struct template *template)
{
	struct error ignored; /* A lease meets the same failure, and reports it. */
	struct own_name name = state_make_name();
	auto_name_lock struct name_lock lock = name_lock_take("%s", name.text);
	char id[NAME_SIZE];

	if (template_restore(template, name.text, id, &ignored) < 0)
		return;
	uint64_t began = now_ns();
	if (run_check(template->ready, id, &ignored) == 0)
		poll(NULL, 0, (int)MIN((now_ns() - began) / NS_PER_MS + 20, 1000));
	backend_remove(id);
}
