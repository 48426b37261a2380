/* Methods that make, list, remove, move and return to snapshots. */
#include "daemon/api/call.h"
#include "daemon/ops/ops.h"
#include "daemon/ops/snapshot.h"
#include "daemon/vm/describe.h"

static struct snapshot_options read_options(const struct call *call, const char *name)
{
	return (struct snapshot_options){ param_text(call, name), call->key,
					  param_flag(call, "require_reflink"),
					  param_text(call, "path"), call->peer };
}

struct listing {
	json_t *entries; /* Pairs of a time and a description, oldest first. */
	const char *key;
};

static int add_to_listing(void *context, const char *name, struct error *err)
{
	struct listing *listing = context;
	auto_snapshot struct snapshot snapshot = NO_SNAPSHOT;

	bool readable = snapshot_open(&snapshot, name, err) == 0;
	if (!name_is_valid(name) || (!readable && err->code == ENOENT) ||
	    (listing->key && !snapshot_made_by(&snapshot, listing->key)))
		return 0;

	json_t *description = snapshot_describe(&snapshot);
	if (!readable)
		json_object_set_new(description, "error", json_printable(err->message));

	json_int_t created = json_integer_value(json_object_get(snapshot.record, "created_ns"));
	size_t at = json_array_size(listing->entries);
	while (at > 0 && json_integer_value(json_array_get(json_array_get(listing->entries, at - 1),
							   0)) > created)
		at--;
	json_array_insert_new(listing->entries, at, json_pack("[Io]", created, description));
	return 0;
}

/* Oldest first: those made with `key` if it is not NULL, or else all. */
static json_t *describe_snapshots(const char *key, struct error *err)
{
	auto_json json_t *entries = json_array();
	struct listing listing = { entries, key };
	if (tree_for_each(host.store.snapshots, add_to_listing, &listing, err) < 0)
		return NULL;

	json_t *descriptions = json_array();
	for (size_t i = 0; i < json_array_size(entries); i++)
		json_array_append(descriptions, json_array_get(json_array_get(entries, i), 1));
	return descriptions;
}

static int answer_with(struct call *call, const char *name, struct error *err)
{
	auto_snapshot struct snapshot snapshot = NO_SNAPSHOT;
	if (snapshot_open(&snapshot, name, err) < 0)
		return error_result(err);
	call->result = snapshot_describe(&snapshot);
	return 0;
}

int method_snapshot(struct call *call, struct error *err)
{
	struct snapshot_options options = read_options(call, "name");
	struct phases phases = phases_start();

	auto_json json_t *made = call->key ? describe_snapshots(call->key, err) : NULL;
	call->result = json_incref(json_array_get(made, 0));
	if (!call->result) {
		auto_acquired struct vm *vm = call_acquire(call, err);
		if (!vm || op_snapshot(&vm, &options, &phases, err) < 0 ||
		    answer_with(call, options.name, err) < 0)
			return error_result(err);
	}
	call_report_capture(call, "snapshot", &phases);
	return 0;
}

int method_snapshot_list(struct call *call, struct error *err)
{
	json_t *snapshots = describe_snapshots(NULL, err);
	if (!snapshots)
		return error_result(err);
	call->result = json_pack("{so}", "snapshots", snapshots);
	return 0;
}

int method_snapshot_remove(struct call *call, struct error *err)
{
	const struct store *store = &host.store;
	const char *name = param_text(call, "name");

	if (store_remove(store, store->snapshots, name, err) < 0)
		return err->code == ENOENT ? error_set(err, ENOENT, "no such snapshot: %s", name)
					   : error_result(err);
	call->result = json_pack("{ss}", "name", name);
	return 0;
}

int method_rollback(struct call *call, struct error *err)
{
	struct snapshot_options options = read_options(call, "snapshot");
	auto_acquired struct vm *vm = call_acquire(call, err);
	if (!vm || op_rollback(vm, &options, err) < 0)
		return error_result(err);
	call->result = vm_describe(vm);
	return 0;
}

int method_export(struct call *call, struct error *err)
{
	struct snapshot_options options = read_options(call, "name");
	uint64_t size;
	if (op_export(&options, &size, err) < 0)
		return error_result(err);
	call->result = json_pack("{ss ss sI}", "name", options.name, "path", options.path, "bytes",
				 (json_int_t)size);
	return 0;
}

int method_import(struct call *call, struct error *err)
{
	struct snapshot_options options = read_options(call, "name");
	auto_snapshot struct snapshot earlier = NO_SNAPSHOT;

	bool is_retry = snapshot_open(&earlier, options.name, err) == 0 &&
			snapshot_made_by(&earlier, call->key);
	if (!is_retry && op_import(&options, err) < 0)
		return error_result(err);
	return answer_with(call, options.name, err);
}

static int read_reference(const struct call *call, struct image_ref *ref, struct error *err)
{
	if (image_ref_parse(ref, param_text(call, "reference"), false, err) < 0 || ref->file[0])
		return error_set(err, EINVAL,
				 "\"%.200s\" is not in a registry: write REGISTRY/NAME[:TAG]; "
				 "`vmctl export` and `import` use files",
				 param_text(call, "reference"));
	return 0;
}

int method_push(struct call *call, struct error *err)
{
	struct image_ref ref;
	struct pushed pushed;
	auto_free const char **env = call_registry_env(call);
	struct skopeo skopeo = { call->peer, NULL, env, &ref, param_flag(call, "insecure") };

	if (read_reference(call, &ref, err) < 0 ||
	    op_push(param_text(call, "name"), skopeo, &pushed, err) < 0)
		return error_result(err);
	call->result =
		json_pack("{ss ss sI sI}", "reference", ref.name, "digest", pushed.digest, "bytes",
			  (json_int_t)pushed.size, "new_bytes", (json_int_t)pushed.new_size);
	return 0;
}

int method_pull(struct call *call, struct error *err)
{
	struct image_ref ref;
	auto_free const char **env = call_registry_env(call);
	struct skopeo skopeo = { call->peer, NULL, env, &ref, param_flag(call, "insecure") };
	struct pulled pulled = { 0 };

	copy_text(pulled.name, json_text(call->params, "name"));
	if (read_reference(call, &ref, err) < 0 ||
	    op_pull(skopeo, param_text(call, "pull") ?: "always", &pulled, err) < 0 ||
	    answer_with(call, pulled.name, err) < 0)
		return error_result(err);
	json_object_set_new(call->result, "new_bytes", json_integer((json_int_t)pulled.new_size));
	return 0;
}
