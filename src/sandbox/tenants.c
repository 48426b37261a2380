#include "sandbox/tenants.h"

#include <nettle/base16.h>
#include <nettle/memops.h>

#include "base/text_file.h"
#include "base/units.h"

#define BLANKS " \t"
#define OPTIONS "name, metrics, requests, sandboxes, memory, templates, pool, cpus, disk or ttl"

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
};

static struct tenant *tenants;
static size_t tenant_count;
static json_t *usage; /* By tenant and quota. It outlives a tenant's tokens. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void digest_token(const char *token, uint8_t digest[static SHA256_DIGEST_SIZE])
{
	struct sha256_ctx hash;
	sha256_init(&hash);
	sha256_update(&hash, strlen(token), (const uint8_t *)token);
	sha256_digest(&hash, SHA256_DIGEST_SIZE, digest);
}

/* A word that is not understood may be a token, so it is not quoted. */
static int parse_option(struct tenant *tenant, char *word, struct error *err)
{
	char *value = word;
	strsep(&value, "=");

	if (value && strcmp(word, "name") == 0) {
		copy_text(tenant->name, value);
		return name_is_valid(value)
			       ? 0
			       : error_set(err, EINVAL,
					   "a name has 1 to %d letters, digits, _, . and -",
					   NAME_SIZE - 1);
	}
	if (value && strcmp(word, "metrics") == 0) {
		tenant->sees_all_metrics = strcmp(value, "all") == 0;
		return tenant->sees_all_metrics || strcmp(value, "own") == 0
			       ? 0
			       : error_set(err, EINVAL, "metrics must be own or all");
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

	*tenant = (struct tenant){ 0 };
	digest_token(word, tenant->token_digest);
	base16_encode_update(tenant->name, 8, tenant->token_digest);
	for (size_t i = 0; i < QUOTAS; i++)
		tenant->limits[i] = quotas[i].usual;

	while ((word = strtok_r(NULL, BLANKS, &rest)) && word[0] != '#')
		if (parse_option(tenant, word, err) < 0)
			return error_result(err);
	return true;
}

static const struct tenant *find(const struct tenant *list, size_t count, const uint8_t *digest)
{
	for (size_t i = 0; i < count; i++)
		if (memeql_sec(list[i].token_digest, digest, SHA256_DIGEST_SIZE))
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
		if (found > 0 && find(list, count, tenant.token_digest))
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

bool tenants_find_by_token(const char *token, struct tenant *tenant)
{
	uint8_t digest[SHA256_DIGEST_SIZE];
	digest_token(token, digest);

	hold(&lock);
	const struct tenant *found = find(tenants, tenant_count, digest);
	if (found)
		*tenant = *found;
	return found;
}

bool tenants_find_by_name(const char *name, struct tenant *tenant)
{
	hold(&lock);
	for (size_t i = 0; i < tenant_count; i++) {
		if (strcmp(tenants[i].name, name) == 0) {
			*tenant = tenants[i];
			return true;
		}
	}
	return false;
}

static json_t *describe_amount(enum quota quota, uint64_t amount)
{
	return quotas[quota].parse == parse_size ? json_string(format_size(amount).text)
						 : json_sprintf("%ju", (uintmax_t)amount);
}

int quota_check(const struct tenant *tenant, enum quota quota, uint64_t amount, struct error *err)
{
	if (amount <= tenant->limits[quota])
		return 0;
	auto_json json_t *wanted = describe_amount(quota, amount);
	auto_json json_t *limit = describe_amount(quota, tenant->limits[quota]);
	return error_set(err, quota == QUOTA_REQUESTS ? EUSERS : EDQUOT,
			 "that would be %s %s, and your quota is %s: %s", json_string_value(wanted),
			 quotas[quota].what, json_string_value(limit), quotas[quota].cure);
}

/* Under the lock. */
static json_t *counter(const char *tenant, enum quota quota)
{
	char key[2 * NAME_SIZE];
	(void)snprintf(key, sizeof(key), "%s %s", tenant, quotas[quota].name);
	if (!usage)
		usage = json_object();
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
