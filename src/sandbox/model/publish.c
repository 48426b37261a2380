#include "sandbox/model/publish.h"

#include "sandbox/model/build.h"
#include "sandbox/util/backend.h"
#include "sandbox/util/metrics.h"

static struct template make_draft(const struct publish_options *options, const char *id)
{
	return (struct template){ options->tenant->name, options->name ?: id, id,
				  .created_ms = date_ms(), .pool = options->pool };
}

/* Releases the lock on the draft's snapshot, and removes the snapshot if the draft is refused. */
static struct template *store(const struct tenant *tenant, const struct template *draft,
			      struct name_lock *snapshot, struct error *err)
{
	struct template *stored = templates_put(tenant, draft, err);
	name_lock_release(snapshot);
	if (!stored)
		templates_collect(draft->snapshot);
	return stored;
}

static int is_usable(const char *snapshot, struct error *err)
{
	auto_json json_t *listed = backend_ask("snapshot.list", NULL, err);
	const json_t *each;
	size_t i;

	json_array_foreach (json_object_get(listed, "snapshots"), i, each)
		if (json_text_is(each, "name", snapshot))
			return json_is_null(json_object_get(each, "error"));
	return listed ? false : error_result(err);
}

/* A template with the draft's id, or NULL. If the one of the draft's name has it, that one. */
static struct template *find_twin(const struct template *draft, struct error *err)
{
	auto_record struct template *twin = templates_find(draft->tenant, draft->name, err);
	if (!twin || strcmp(twin->id, draft->id) != 0) {
		record_drop(&twin);
		twin = templates_find(draft->tenant, draft->id, err);
	}
	return twin && strcmp(twin->id, draft->id) == 0 ? take_ptr(twin) : NULL;
}

/* The VM in which it is built counts as a sandbox. */
static struct template *build(const struct tenant *tenant, const json_t *spec, const json_t *source,
			      struct template draft, struct error *err)
{
	auto_share struct share share = { 0 };
	if (quota_check(tenant, QUOTA_CPUS, (uint64_t)json_count(spec, "cpus"), err) < 0 ||
	    quota_check(tenant, QUOTA_DISK, (uint64_t)json_count(spec, "disk_size"), err) < 0 ||
	    share_take(&share, tenant, 1, json_count(spec, "memory"), err) < 0)
		return NULL;

	struct own_name name = state_make_name();
	auto_name_lock struct name_lock snapshot = name_lock_take("%s", name.text);
	auto_json json_t *profile = build_snapshot(spec, source, name.text, err);
	metrics_count("builds_total", tenant->name, profile ? "built" : "failed", 1);
	if (!profile_decode(profile, &draft.profile))
		return error_wrap_null(err, "cannot build the template");
	draft.snapshot = name.text;
	draft.ready = json_object_get(spec, "ready");
	template_rehearse(&draft);
	return store(tenant, &draft, &snapshot, err);
}

struct template *publish_spec(const struct publish_options *options, const json_t *spec,
			      bool *was_built, struct error *err)
{
	const struct tenant *tenant = options->tenant;
	char id[TEMPLATE_ID_LENGTH + 1];
	auto_json json_t *source = source_resolve(spec, id, err);
	if (!source)
		return NULL;

	auto_name_lock struct name_lock building = name_lock_take("build %s %s", tenant->name, id);
	struct template draft = make_draft(options, id);
	if (templates_admit(tenant, &draft, err) < 0)
		return NULL;

	auto_record struct template *twin =
		json_flag(spec, "rebuild") ? NULL : find_twin(&draft, err);
	auto_name_lock struct name_lock snapshot =
		twin ? name_lock_take("%s", twin->snapshot) : (struct name_lock){ 0 };
	int usable = twin ? is_usable(twin->snapshot, err) : false;
	*was_built = !usable;
	if (usable <= 0) {
		name_lock_release(&snapshot);
		return usable < 0 ? NULL : build(tenant, spec, source, draft, err);
	}

	if (strcmp(twin->name, draft.name) == 0) {
		draft.created_ms = twin->created_ms;
		draft.pool = options->has_pool ? draft.pool : twin->pool;
	}
	draft.snapshot = twin->snapshot;
	draft.ready = twin->ready;
	draft.profile = twin->profile;
	return store(tenant, &draft, &snapshot, err);
}

struct template *publish_again(const struct publish_options *options, const char *old,
			       struct error *err)
{
	auto_record struct template *found = templates_find(options->tenant->name, old, err);
	if (!found || strcmp(found->name, options->name) == 0)
		return take_ptr(found);

	struct template draft = *found;
	auto_name_lock struct name_lock snapshot = name_lock_take("%s", found->snapshot);
	draft.name = options->name;
	draft.pool = options->pool;
	if (!templates_use(found->snapshot))
		return error_null(err, ENOENT, "the template %s was deleted meanwhile", old);
	return store(options->tenant, &draft, &snapshot, err);
}

struct template *publish_sandbox(const struct publish_options *options, const struct lease *lease,
				 struct error *err)
{
	char id[TEMPLATE_ID_LENGTH + 1];
	random_hex(id, sizeof(id));
	struct own_name name = state_make_name();
	struct template draft = make_draft(options, id);
	draft.snapshot = name.text;
	draft.sandbox = lease->id;
	draft.profile = lease->profile;

	/* Its sandboxes keep its policy, which the operator's list must then not replace. */
	auto_json json_t *vm = backend_ask("vm.inspect", json_pack("{ss}", "vm", lease->id), err);
	draft.profile.network = json_text(vm, "network");

	auto_name_lock struct name_lock snapshot = name_lock_take("%s", name.text);
	if (!vm || templates_admit(options->tenant, &draft, err) < 0 ||
	    backend_do("vm.snapshot", json_pack("{ss ss}", "vm", lease->id, "name", name.text),
		       err) < 0)
		return NULL;
	return store(options->tenant, &draft, &snapshot, err);
}
