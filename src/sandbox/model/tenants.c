#include "sandbox/model/tenants.h"

#include <nettle/memops.h>

#include "base/text_file.h"
#include "base/units.h"
#include "sandbox/util/bytes.h"

#define USUAL_TTL_MS 600000
#define OVER_QUOTA(amount) "that would be " amount " %s, and your quota is " amount ": %s"
#define BLANKS " \t"
#define OPTIONS                                                                                    \
	"name, metrics, requests, sandboxes, memory, templates, pool, cpus, disk, ttl or pause"

static const char *parse_count_or_zero(const char *text, uint64_t *count)
{
	*count = 0;
	return strcmp(text, "0") == 0 ? NULL : parse_count(text, count);
}

static const struct {
	const char *name;
	const char *(*parse)(const char *text, uint64_t *value);
	uint64_t usual;
	const char *what;
	const char *cure;
} quotas[QUOTAS] = {
	[QUOTA_REQUESTS] = { "requests", parse_count, 256, "requests at once", "try again" },
	[QUOTA_SANDBOXES] = { "sandboxes", parse_count_or_zero, 256, "sandboxes", "destroy some" },
	[QUOTA_MEMORY] = { "memory", parse_size, 256 * GIB, "of memory", "destroy some sandboxes" },
	[QUOTA_TEMPLATES] = { "templates", parse_count_or_zero, 100, "templates", "delete some" },
	[QUOTA_POOL] = { "pool", parse_count_or_zero, 128, "pooled VMs", "make a pool smaller" },
	[QUOTA_CPUS] = { "cpus", parse_count, 32, "vCPUs in a sandbox", "ask for fewer" },
	[QUOTA_DISK] = { "disk", parse_size, 64 * GIB, "of disk in a sandbox", "ask for less" },
	[QUOTA_TTL] = { "ttl", parse_duration, 86400000, "ms in a lease",
			"ask for less, and renew" },
	[QUOTA_PAUSE] = { "pause", parse_duration, 30ULL * 86400000, "ms in a pause", "" },
};

static struct tenant *tenants;
static size_t tenant_count;
static json_t *usage; /* By tenant and quota. It outlives a tenant's tokens. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* A word that is not understood may be a token, so it is not quoted. */
static int parse_option(struct tenant *tenant, char *word, struct error *err)
{
	char *value = word;
	strsep(&value, "=");

	if (value && strcmp(word, "name") == 0) {
		copy_text(tenant->name, value);
		if (name_is_valid(value))
			return 0;
		return error_set(err, EINVAL, "a name has 1 to %d letters, digits, _, . and -",
				 NAME_SIZE - 1);
	}
	if (value && strcmp(word, "metrics") == 0) {
		tenant->sees_all_metrics = strcmp(value, "all") == 0;
		bool is_valid = tenant->sees_all_metrics || strcmp(value, "own") == 0;
		return is_valid ? 0 : error_set(err, EINVAL, "metrics must be own or all");
	}
	for (size_t i = 0; value && i < QUOTAS; i++) {
		if (strcmp(word, quotas[i].name) != 0)
			continue;
		const char *problem = quotas[i].parse(value, &tenant->limits[i]);
		return problem ? error_set(err, EINVAL, "%s: \"%s\" %s", word, value, problem) : 0;
	}
	return error_set(err, EINVAL, "what follows the token must be KEY=VALUE, with " OPTIONS);
}

/* Returns whether the line has a tenant. */
static int parse_line(struct tenant *tenant, char *line, struct error *err)
{
	char *rest, *word = strtok_r(line, BLANKS, &rest);
	if (!word || word[0] == '#')
		return false;
	for (const char *c = word; *c; c++)
		if (!isgraph((unsigned char)*c))
			return error_set(err, EINVAL, "a token must be printable ASCII");

	*tenant = (struct tenant){ .token_digest = sha256_of(word, strlen(word)) };
	memcpy(tenant->name, tenant->token_digest.text, 16);
	for (size_t i = 0; i < QUOTAS; i++)
		tenant->limits[i] = quotas[i].usual;

	while ((word = strtok_r(NULL, BLANKS, &rest)) && word[0] != '#')
		if (parse_option(tenant, word, err) < 0)
			return error_result(err);
	return true;
}

static const struct tenant *find(const struct tenant *list, size_t count,
				 const struct sha256_text *digest, const char *name)
{
	for (size_t i = 0; i < count; i++)
		if (name ? strcmp(list[i].name, name) == 0
			 : memeql_sec(&list[i].token_digest, digest, sizeof(*digest)))
			return &list[i];
	return NULL;
}

int tenants_load(const char *path, struct error *err)
{
	auto_free char *text = text_file_read(path, err);
	auto_free struct tenant *list = NULL;
	size_t count = 0, number = 1;
	if (!text)
		return error_result(err);

	for (char *rest = text; rest; number++) {
		struct tenant tenant;
		int found = parse_line(&tenant, strsep(&rest, "\n"), err);
		if (found > 0 && find(list, count, &tenant.token_digest, NULL))
			found = error_set(err, EINVAL, "an earlier line has the same token");
		if (found < 0)
			return error_wrap(err, "%s, line %zu", path, number);
		if (found) {
			list = allocated(reallocarray(list, count + 1, sizeof(*list)));
			list[count++] = tenant;
		}
	}
	if (count == 0)
		return error_set(err, EINVAL, "%s has no token: put one on a line", path);

	hold(&lock);
	free(tenants);
	tenants = take_ptr(list);
	tenant_count = count;
	return 0;
}

bool tenants_find(const char *token, const char *name, struct tenant *tenant)
{
	struct sha256_text digest = sha256_of(token ?: "", strlen(token ?: ""));

	hold(&lock);
	const struct tenant *found = find(tenants, tenant_count, &digest, name);
	if (found)
		*tenant = *found;
	return found;
}

int quota_check(const struct tenant *tenant, enum quota quota, uint64_t amount, struct error *err)
{
	uint64_t limit = tenant->limits[quota];
	if (amount <= limit)
		return 0;
	if (quotas[quota].parse == parse_size)
		return error_set(err, EDQUOT, OVER_QUOTA("%s"), format_size(amount).text,
				 quotas[quota].what, format_size(limit).text, quotas[quota].cure);
	return error_set(err, quota == QUOTA_REQUESTS ? EUSERS : EDQUOT, OVER_QUOTA("%ju"), amount,
			 quotas[quota].what, limit, quotas[quota].cure);
}

json_int_t quota_choose_ttl(const struct tenant *tenant, json_int_t ttl_ms, struct error *err)
{
	if (quota_check(tenant, QUOTA_TTL, (uint64_t)ttl_ms, err) < 0)
		return error_result(err);
	return ttl_ms ?: (json_int_t)MIN(USUAL_TTL_MS, tenant->limits[QUOTA_TTL]);
}

/* Under the lock. */
static json_t *counter(const char *tenant, enum quota quota)
{
	auto_free char *key = text_format("%s %s", tenant, quotas[quota].name);
	usage = usage ?: json_object();
	if (!json_object_get(usage, key))
		json_object_set_new(usage, key, json_integer(0));
	return json_object_get(usage, key);
}

int quota_take(const struct tenant *tenant, enum quota quota, uint64_t amount, struct error *err)
{
	hold(&lock);
	json_t *had = counter(tenant->name, quota);
	amount += (uint64_t)json_integer_value(had);
	if (quota_check(tenant, quota, amount, err) < 0)
		return error_result(err);
	return json_integer_set(had, (json_int_t)amount);
}

void quota_add(const char *tenant, enum quota quota, int64_t amount)
{
	hold(&lock);
	json_t *had = counter(tenant, quota);
	json_integer_set(had, json_integer_value(had) + amount);
}

void quota_add_sandboxes(const char *tenant, int64_t count, int64_t memory)
{
	quota_add(tenant, QUOTA_SANDBOXES, count);
	quota_add(tenant, QUOTA_MEMORY, count * memory);
}

int share_take(struct share *share, const struct tenant *tenant, int64_t count, int64_t memory,
	       struct error *err)
{
	if (quota_take(tenant, QUOTA_SANDBOXES, (uint64_t)count, err) < 0)
		return error_result(err);
	*share = (struct share){ tenant->name, count };
	if (quota_take(tenant, QUOTA_MEMORY, (uint64_t)(count * memory), err) < 0)
		return error_result(err);
	share->memory = memory;
	return 0;
}

void share_release(struct share *share)
{
	if (share->count > 0)
		quota_add_sandboxes(share->tenant, -share->count, share->memory);
}
