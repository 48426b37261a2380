#include "daemon/vm/record.h"

#define INVALID "its " FILE_RECORD " is invalid: %s"

static json_t *member_to_json(const struct member *member)
{
	if (!member->stack[0])
		return NULL;
	return json_pack("{ss ss si sO* sO* sO* si}", "stack", member->stack, "service",
			 member->service, "index", (int)member->index, "aliases", member->aliases,
			 "networks", member->networks, "addresses", member->addresses, "replica",
			 (int)member->replica);
}

int record_write(struct vm *vm, const struct spec *spec, const struct vm_run *run,
		 enum vm_state state, int dir, struct error *err)
{
	struct working_set set = vm_working_set(vm);

	auto_json json_t *record = json_pack(
		"{ss ss ss ss si sI ss* sb ss sO so ss si ss sb sb si so sb sb ss so* si ss sb sI}",
		"id", vm->id, "name", vm->name, "parent", vm->parent, "snapshot", vm->snapshot,
		"index", (int)vm->index, "created_ns", (json_int_t)vm->created_ns, "key", vm->key,
		"auto_remove", vm->auto_remove, "commits_with", vm->commits_with, "spec",
		spec->json, "working_set", working_set_to_json(&set), "state", vm_state_name(state),
		"pid", run->vmm.pid, "birth", run->vmm.birth, "awaits_identity",
		run->greeting != GREETING_NONE, "stop_requested", run->stop_requested, "exit_code",
		run->exit_code, "error", json_printable(run->error), "only_woke",
		run->greeting == GREETING_WOKEN, "was_paused", state == VM_HIBERNATED_PAUSED,
		"address", address_text(vm->address).text, "member", member_to_json(&vm->member),
		"restart_count", (int)vm->restarts.count, "health",
		health_name(vm_health(vm).status), "awaits_room", state == VM_AWAITING_ROOM,
		"cgroup", (json_int_t)run->vmm.cgroup);

	if (vm->owner[0])
		json_object_set_new(record, "owner", json_string(vm->owner));

	/* A sync would slow down every fork, so a new clone's record is left to JOB_SYNC. */
	bool durable = vm->steady != VM_NEW || (!vm->parent[0] && !vm->snapshot[0]);
	return json_write_file(dir, FILE_RECORD, record, durable, err);
}

int record_save(struct vm *vm, enum vm_state state, struct error *err)
{
	auto_fd int dir = vm_open_dir(vm, err);
	int result = dir < 0 ? dir : record_write(vm, &vm->spec, &vm->run, state, dir, err);

	vm->recorded = result == 0 ? state : VM_NEW;
	return result;
}

static int load_member(struct member *member, json_t *json, struct error *err)
{
	const char *stack, *service;
	json_t *aliases = NULL, *networks = NULL, *addresses = NULL;
	int index, replica = 1;

	if (!json)
		return 0;
	if (json_unpack(json, "{ss ss si s?o s?o s?o s?i}", "stack", &stack, "service", &service,
			"index", &index, "aliases", &aliases, "networks", &networks, "addresses",
			&addresses, "replica", &replica) < 0 ||
	    !name_is_valid(stack) || !name_is_valid(service) || index < 1 ||
	    index > STACK_MAX_MEMBERS || !json_is_texts(aliases) || !json_is_texts(networks))
		return error_set(err, EBADMSG, "its place in a stack is invalid");
	*member = (struct member){ .index = (unsigned)index,
				   .aliases = json_incref(aliases),
				   .networks = json_incref(networks),
				   .addresses = json_incref(addresses),
				   .replica = (unsigned)replica };
	copy_text(member->stack, stack);
	copy_text(member->service, service);
	return 0;
}

static int load_run(struct vm *vm, json_t *record, struct error *err)
{
	struct vm_run *run = &vm->run;
	const char *name, *birth, *error;
	int pid, awaits_identity, stop_requested, only_woke, was_paused;
	json_error_t problem;

	if (json_unpack_ex(record, &problem, 0, "{ss si ss sb sb si ss sb sb}", "state", &name,
			   "pid", &pid, "birth", &birth, "awaits_identity", &awaits_identity,
			   "stop_requested", &stop_requested, "exit_code", &run->exit_code, "error",
			   &error, "only_woke", &only_woke, "was_paused", &was_paused) < 0)
		return error_set(err, EBADMSG, INVALID, problem.text);

	enum vm_state state = VM_RUNNING;
	while (state < VM_FAILED && strcmp(name, vm_state_name(state)) != 0)
		state++;
	if (state == VM_PAUSED && json_is_true(json_object_get(record, "awaits_room")))
		state = VM_AWAITING_ROOM;
	if (state == VM_HIBERNATED && was_paused)
		state = VM_HIBERNATED_PAUSED;
	vm->state = vm->steady = vm->recorded = state;

	if (awaits_identity)
		run->greeting = only_woke ? GREETING_WOKEN : GREETING_CLONED;
	run->stop_requested = stop_requested;
	copy_text(run->error, error);
	if (process_find(&run->vmm, pid, birth))
		run->vmm.cgroup = (uint64_t)json_integer_value(json_object_get(record, "cgroup"));
	return 0;
}

int record_load(struct vm *vm, int dir, struct error *err)
{
	auto_json json_t *record = json_read_file(dir, FILE_RECORD, err);
	if (!record)
		return error_result(err);

	const char *name, *parent, *snapshot, *commits_with, *address, *key = NULL;
	int index, auto_remove;
	json_int_t created_ns;
	json_t *spec;
	json_error_t problem;
	if (json_unpack_ex(record, &problem, 0, "{ss ss ss si sI s?s sb ss so ss}", "name", &name,
			   "parent", &parent, "snapshot", &snapshot, "index", &index, "created_ns",
			   &created_ns, "key", &key, "auto_remove", &auto_remove, "commits_with",
			   &commits_with, "spec", &spec, "address", &address) < 0)
		return error_set(err, EBADMSG, INVALID, problem.text);
	if (!name_is_valid(name))
		return error_set(err, EBADMSG, "its " FILE_RECORD " has an invalid name");
	if (spec_parse(&vm->spec, spec, err) < 0 ||
	    load_member(&vm->member, json_object_get(record, "member"), err) < 0 ||
	    load_run(vm, record, err) < 0)
		return error_result(err);

	vm_set_name(vm, name);
	copy_text(vm->owner, json_text(record, "owner"));
	copy_text(vm->parent, parent);
	copy_text(vm->snapshot, snapshot);
	copy_text(vm->commits_with, commits_with);
	address_parse(address, &vm->address);
	vm->index = (uint32_t)index;
	vm->created_ns = (uint64_t)created_ns;
	vm->key = key ? strdup(key) : NULL;
	vm->auto_remove = auto_remove;
	vm->working_set = working_set_from_json(json_object_get(record, "working_set"));
	vm->restarts.count = (uint32_t)json_integer_value(json_object_get(record, "restart_count"));
	for (enum health_status status = 0; status <= HEALTH_UNHEALTHY; status++)
		if (strcmp(json_text(record, "health"), health_name(status)) == 0)
			vm->health.status = status;
	return 0;
}
