#include "sandbox/templates.h"

#include "sandbox/backend.h"
#include "sandbox/bytes.h"
#include "sandbox/claim.h"
#include "sandbox/pool.h"

static struct table templates;

struct key {
	char text[2 * NAME_SIZE];
};

static struct key key_of(const char *tenant, const char *name)
{
	struct key key;
	(void)snprintf(key.text, sizeof(key.text), "%s+%s", tenant, name);
	return key;
}

int templates_load(struct error *err)
{
	const char *key;
	json_t *template;

	if (table_open(&templates, "templates", err) < 0)
		return error_result(err);
	json_object_foreach (templates.records, key, template)
		pool_open(template);
	return 0;
}

json_t *templates_of(const char *tenant)
{
	auto_json json_t *all = table_all(&templates);
	json_t *list = json_array(), *template;
	const char *key;

	json_object_foreach (all, key, template)
		if (!tenant || json_text_is(template, "tenant", tenant))
			records_insert(list, template);
	return list;
}

static json_t *find_by(const char *tenant, const char *field, const char *text)
{
	auto_json json_t *list = templates_of(tenant);
	for (size_t i = json_array_size(list); i-- > 0;)
		if (json_text_is(json_array_get(list, i), field, text))
			return json_incref(json_array_get(list, i));
	return NULL;
}

json_t *templates_find(const char *tenant, const char *name, struct error *err)
{
	json_t *template = name_is_valid(name) ? table_get(&templates, key_of(tenant, name).text)
							 ?: find_by(tenant, "id", name)
					       : NULL;
	if (!template)
		error_format(err, ENOENT, "no such template: %.100s; GET /v1/templates lists yours",
			     name);
	return template;
}

static int check_quotas(const struct tenant *tenant, const json_t *template, struct error *err)
{
	auto_json json_t *list = templates_of(tenant->name);
	uint64_t count = 1, pooled = pool_size(template), had_pooled = 0;
	const json_t *other;
	size_t i;

	if (pooled > settings.pool_cap)
		return error_set(err, EINVAL, "a pool of %ju is over the service's cap of %ju",
				 (uintmax_t)pooled, (uintmax_t)settings.pool_cap);
	json_array_foreach (list, i, other) {
		had_pooled += pool_size(other);
		if (!json_text_is(other, "name", json_text(template, "name"))) {
			count++;
			pooled += pool_size(other);
		}
	}

	/* A tenant whose quota has been lowered can still make do with less. */
	if (count > json_array_size(list) && quota_check(tenant, QUOTA_TEMPLATES, count, err) < 0)
		return error_result(err);
	return pooled > had_pooled ? quota_check(tenant, QUOTA_POOL, pooled, err) : 0;
}

/* What was built can be built again. A sandbox's snapshot cannot, so it is never replaced. */
int templates_admit(const struct tenant *tenant, const json_t *template, struct error *err)
{
	const char *name = json_text(template, "name");
	auto_json json_t *old = table_get(&templates, key_of(tenant->name, name).text);

	if (old && (json_object_get(old, "sandbox") || json_object_get(template, "sandbox")))
		return error_set(err, EEXIST, "the name %s is taken; delete that template first",
				 name);
	return check_quotas(tenant, template, err);
}

static int save(json_t *template, struct error *err)
{
	struct key key = key_of(json_text(template, "tenant"), json_text(template, "name"));
	auto_json json_t *old = table_get(&templates, key.text);

	if (table_put(&templates, key.text, template, true, err) < 0)
		return error_result(err);
	pool_open(template);
	if (old)
		templates_collect(json_text(old, "snapshot"));
	return 0;
}

int templates_put(const struct tenant *tenant, json_t *template, struct error *err)
{
	auto_claim struct claim claim = claim_take("templates %s", tenant->name);
	return templates_admit(tenant, template, err) < 0 ? error_result(err) : save(template, err);
}

json_t *templates_set_pool(const struct tenant *tenant, const char *name, json_t *pool,
			   struct error *err)
{
	auto_claim struct claim claim = claim_take("templates %s", tenant->name);
	auto_json json_t *old = templates_find(tenant->name, name, err);
	auto_json json_t *template = json_copy(old);

	json_object_set(template, "pool", pool);
	if (!old || check_quotas(tenant, template, err) < 0 || save(template, err) < 0)
		return NULL;
	return take_ptr(template);
}

int templates_remove(const char *tenant, const char *name, struct error *err)
{
	auto_claim struct claim claim = claim_take("templates %s", tenant);
	auto_json json_t *template = templates_find(tenant, name, err);

	if (!template ||
	    table_drop(&templates, key_of(tenant, json_text(template, "name")).text, true, err) < 0)
		return error_result(err);
	pool_close(template);
	templates_collect(json_text(template, "snapshot"));
	return 0;
}

void templates_collect(const char *snapshot)
{
	auto_claim struct claim claim = claim_try(snapshot);
	auto_json json_t *user = find_by(NULL, "snapshot", snapshot);
	struct error err;

	if (claim.name && !user &&
	    backend_do("snapshot.remove", json_pack("{ss}", "name", snapshot), &err) < 0 &&
	    err.code != ENOENT && !backend_is_away(&err))
		daemon_log("%s", err.message);
}

json_t *template_restore(const json_t *template, const struct own_name *name, struct error *err)
{
	json_t *params = json_pack(
		"{ss ss ss so s{ss ss}}", "from", json_text(template, "snapshot"), "name",
		name->text, "ram", "borrowed", "env",
		variables_to_list(json_object_get(template, "env")), "labels", "vmfork.tenant",
		json_text(template, "tenant"), "vmfork.template", json_text(template, "name"));
	json_pick(params, template, "workdir", "user");
	/* The snapshot may be of a sandbox that had a timeout, or older than today's --allow. */
	json_object_set_new(params, "idle_timeout_ms", json_integer(0));
	if (json_text_is(template, "network", "nat"))
		json_object_set(params, "allow", settings.allow);

	json_t *vm = backend_ask("vm.run", params, err);
	if (!vm && (err->code == ENOENT || err->code == EBADMSG)) {
		error_prefix(err, "the template %s is broken, so create it again",
			     json_text(template, "name"));
		err->code = EBADMSG;
	}
	return vm;
}
