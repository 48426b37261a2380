/* The control plane's routes for sandboxes. Each body is checked as one of our own. */
#include "sandbox/model/sandboxes.h"

#include <microhttpd.h>

#include "sandbox/e2b/parts.h"

/* The SDKs choose their features by it. */
#define ENVD_VERSION "0.6.4"
#define ALL_TRAFFIC "0.0.0.0/0"
/* A sample is taken when it is asked for, and so a moment after a range that ends now. */
#define METRICS_SLACK_S 10

/* Without a domain, the SDKs would send a sandbox's commands and its token to E2B. */
static json_t *describe(const struct request *request, const struct lease *lease)
{
	const char *host = http_header(request, "Host") ?: "localhost";

	return json_pack(
		"{ss ss ss ss ss ss ss so sI sI}", "sandboxID", lease->id, "templateID",
		lease->template, "alias", lease->template, "clientID", "vmfork", "envdVersion",
		ENVD_VERSION, "envdAccessToken", e2b_token(lease->id, "envd").text,
		"trafficAccessToken", e2b_token(lease->id, "traffic").text, "domain",
		json_printable(host + (starts_with(host, "api.") ? strlen("api.") : 0)), "cpuCount",
		lease->profile.cpus, "memoryMB", lease->profile.memory / (json_int_t)MIB);
}

static const char *state_of(const struct lease *lease)
{
	return lease->left_ms ? "paused" : "running";
}

static json_t *describe_fully(const struct request *request, const struct lease *lease)
{
	json_t *json = describe(request, lease);

	json_object_update_new(
		json,
		json_pack("{so so so? sI si ss so s{ss sb}}", "startedAt",
			  json_date(lease->created_ms), "endAt", json_date(lease->expires_ms),
			  "expiresAt", lease->left_ms ? json_date(lease->expires_ms) : NULL,
			  "pausedRetentionSeconds",
			  (json_int_t)request->tenant.limits[QUOTA_PAUSE] / 1000, "diskSizeMB", 0,
			  "state", state_of(lease), "metadata",
			  json_incref(lease->labels) ?: json_object(), "lifecycle", "onTimeout",
			  lease->at_end ? "pause" : "kill", "autoResume", lease->resumes_itself));
	return json;
}

static json_t *ttl_of(const json_t *body)
{
	json_int_t seconds = json_count(body, "timeout");
	return json_object_get(body, "timeout")
		       ? json_integer(MAX(MIN(seconds, INT32_MAX) * 1000, 1))
		       : NULL;
}

/* What would restrict a sandbox, or give it something, must not be ignored. */
static int refuse_any(const json_t *body, const char *const *keys, struct error *err)
{
	for (; *keys; keys++) {
		const json_t *value = json_object_get(body, *keys);
		if (json_array_size(value) || json_object_size(value) || json_string_length(value))
			return error_set(err, EINVAL, "vmfork does not support %s", *keys);
	}
	return 0;
}

#define REFUSE_ANY(body, err, ...) refuse_any(body, (const char *const[]){ __VA_ARGS__, NULL }, err)

/* Without a denial all is open, so that what is allowed changes nothing. */
static int add_policy(json_t *ours, const json_t *network, const json_t *has_internet,
		      struct error *err)
{
	const json_t *denied = json_object_get(network, "denyOut");
	bool denies_all = json_is_false(has_internet);

	for (size_t i = 0; i < json_array_size(denied); i++)
		denies_all |= strcmp(json_text_at(denied, i), ALL_TRAFFIC) == 0;
	if (json_array_size(denied) && !denies_all)
		return error_set(err, EINVAL,
				 "vmfork supports denyOut only of all traffic, " ALL_TRAFFIC
				 ", with allowOut for the rest");
	if (denies_all)
		json_object_update_new(ours, json_pack("{ss sO*}", "network", "restricted", "allow",
						       json_object_get(network, "allowOut")));
	return REFUSE_ANY(network, err, "rules", "egressProxy", "maskRequestHost", "dnsServers",
			  "httpsPorts");
}

int e2b_create(struct request *request, struct error *err)
{
	const json_t *body = request->body, *network = json_object_get(body, "network");
	char name[NAME_SIZE];
	if (e2b_template_name(name, json_text(body, "templateID"), NULL, err) < 0)
		return error_result(err);

	auto_json json_t *ours = json_pack("{ss so* sO* sO*}", "template", name, "ttl_ms",
					   ttl_of(body), "env", json_object_get(body, "envVars"),
					   "labels", json_object_get(body, "metadata"));
	if (REFUSE_ANY(body, err, "volumeMounts", "iam") < 0 ||
	    add_policy(ours, network, json_object_get(body, "allow_internet_access"), err) < 0 ||
	    schema_check(OPENAPI_BODY_create_sandbox, ours, "field", err) < 0)
		return error_result(err);

	struct sandbox_options options = sandbox_options_of(&request->tenant, ours);
	if (json_flag(body, "autoPause"))
		options.at_end = json_is_false(json_object_get(body, "autoPauseMemory"))
					 ? "stop"
					 : "hibernate";
	options.resumes_itself = json_flag(json_object_get(body, "autoResume"), "enabled");
	options.is_public = !json_is_false(json_object_get(network, "allowPublicTraffic"));
	auto_records struct lease **made = sandboxes_make(&options, &(bool){ false }, err);
	return made ? http_reply(request, 201, describe(request, made[0])) : error_result(err);
}

int e2b_fork(struct request *request, struct error *err)
{
	auto_json json_t *ours = json_pack("{so* sO*}", "ttl_ms", ttl_of(request->body), "count",
					   json_object_get(request->body, "count"));
	if (schema_check(OPENAPI_BODY_fork, ours, "field", err) < 0 ||
	    leases_end_pause(&request->lease, err) < 0)
		return error_result(err);

	struct sandbox_options options = sandbox_options_of(&request->tenant, ours);
	options.parent = request->lease->id;
	auto_records struct lease **made = sandboxes_make(&options, &(bool){ false }, err);
	if (!made)
		return error_result(err);

	json_t *list = json_array();
	for (struct lease **each = made; *each; each++)
		json_array_append_new(list, json_pack("{so}", "sandbox", describe(request, *each)));
	return http_reply(request, 201, list);
}

/* The SDKs write it as a query, of keys and values that they have escaped already. */
static json_t *parse_metadata(const char *query)
{
	auto_free char *copy = text_format("%s", query);
	json_t *labels = json_object();

	for (char *value, *rest = copy; (value = strsep(&rest, "&"));) {
		char *key = strsep(&value, "=");
		for (int i = 0; value && i < 2; i++) {
			MHD_http_unescape(key);
			MHD_http_unescape(value);
		}
		if (value)
			json_object_set_new_nocheck(labels, key, json_string_nocheck(value));
	}
	return labels;
}

/* Returns 0 for what is no time. */
static json_int_t parse_time_ms(const char *text)
{
	struct tm date = { 0 };
	char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &date);
	if (!rest)
		return 0;

	double fraction = *rest == '.' ? strtod(rest, &rest) : 0;
	strptime(rest, "%z", &date);
	long offset = date.tm_gmtoff;
	return (timegm(&date) - offset) * 1000 + (json_int_t)(fraction * 1000);
}

int e2b_list(struct request *request, struct error *err)
{
	(void)err;
	auto_records struct lease **leases = leases_of(request->tenant.name, NULL);
	auto_json json_t *labels = parse_metadata(e2b_query(request, "metadata"));
	const char *states =
		starts_with(request->target, "/v2") ? e2b_query(request, "state") : "running";
	const char *template = e2b_query(request, "template");
	json_int_t since_ms = parse_time_ms(e2b_query(request, "startedAfter"));
	bool is_oldest_first = strcmp(e2b_query(request, "order"), "asc") == 0;
	json_t *list = json_array();

	for (struct lease **each = leases; *each; each++)
		if (lease_has_labels(*each, labels) &&
		    (!states[0] || strstr(states, state_of(*each))) &&
		    (!template[0] || strcmp(template, (*each)->template) == 0) &&
		    (*each)->created_ms >= since_ms)
			json_array_insert_new(list, is_oldest_first ? json_array_size(list) : 0,
					      describe_fully(request, *each));
	return e2b_reply_page(request, list, "sandboxID");
}

int e2b_get(struct request *request, struct error *err)
{
	(void)err;
	return http_reply(request, 200, describe_fully(request, request->lease));
}

int e2b_kill(struct request *request, struct error *err)
{
	return leases_end(request->lease->id, false, err) ?: http_reply(request, 204, NULL);
}

static json_int_t choose_ttl(const struct request *request, struct error *err)
{
	auto_json json_t *ttl = ttl_of(request->body);
	return ttl ? quota_choose_ttl(&request->tenant, json_integer_value(ttl), err) : 0;
}

int e2b_connect(struct request *request, struct error *err)
{
	json_int_t ttl_ms = choose_ttl(request, err);
	auto_record struct lease *lease =
		ttl_ms < 0 ? NULL : leases_resume(request->lease->id, ttl_ms, err);
	return lease ? http_reply(request, request->lease->left_ms ? 201 : 200,
				  describe(request, lease))
		     : error_result(err);
}

int e2b_timeout(struct request *request, struct error *err)
{
	json_int_t ttl_ms = choose_ttl(request, err);
	auto_record struct lease *lease =
		ttl_ms < 0 ? NULL : leases_renew(request->lease->id, ttl_ms, err);
	return lease ? http_reply(request, 204, NULL) : error_result(err);
}

int e2b_pause(struct request *request, struct error *err)
{
	if (request->lease->left_ms)
		return error_set(err, EEXIST, "the sandbox is paused already");

	const char *how =
		json_is_false(json_object_get(request->body, "memory")) ? "stop" : "hibernate";
	auto_record struct lease *lease = leases_pause(request->lease->id, how, err);
	/* The SDKs take a 409 to mean that it is paused. */
	if (!lease && err->code != ENOENT)
		err->code = EIO;
	return lease ? http_reply(request, 204, NULL) : error_result(err);
}

int e2b_network(struct request *request, struct error *err)
{
	auto_json json_t *ours = json_object();

	return add_policy(ours, request->body, json_object_get(request->body, "allow_internet_access"), err)
		       ?: schema_check(OPENAPI_BODY_set_network, ours, "field", err)
		       ?: sandboxes_set_network(request->lease, ours, err) ?: http_reply(request, 204, NULL);
}

static json_t *describe_usage(const struct helper *helper)
{
	return json_pack("{so sI sf sI sI sI sI sI}", "timestamp", json_date(date_ms()),
			 "timestampUnix", date_ms() / 1000, "cpuUsedPct",
			 (double)helper_number(helper, "cpu_permille") / 10, "memUsed",
			 helper_number(helper, "memory_used"), "memTotal",
			 helper_number(helper, "memory_total"), "memCache",
			 helper_number(helper, "memory_cached"), "diskUsed",
			 helper_number(helper, "disk_used"), "diskTotal",
			 helper_number(helper, "disk_total"));
}

/* No history is kept: a range that includes the present has one sample. */
int e2b_metrics(struct request *request, struct error *err)
{
	const struct lease *lease = request->lease;
	json_int_t now_s = date_ms() / 1000,
		   end_s = strtoll(e2b_query(request, "end"), NULL, 10) ?: now_s;
	if (lease->left_ms || strtoll(e2b_query(request, "start"), NULL, 10) > now_s ||
	    end_s < now_s - METRICS_SLACK_S)
		return http_reply(request, 200, json_array());

	json_t *sample = helper_ask_one((struct helper_call){ lease->id, "0", "usage" },
					describe_usage, err);
	json_object_set_new(sample, "cpuCount", json_integer(lease->profile.cpus));
	return sample ? http_reply(request, 200, json_pack("[o]", sample)) : error_result(err);
}
