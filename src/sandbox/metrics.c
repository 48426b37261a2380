#include "sandbox/metrics.h"

#include "sandbox/leases.h"
#include "sandbox/pool.h"
#include "sandbox/routes.h"
#include "sandbox/templates.h"

static const struct {
	const char *name, *label, *help;
} families[METRICS] = {
	[METRIC_REQUESTS] = { "requests_total", "status", "Requests that were answered." },
	[METRIC_CREATED] = { "created_total", "source",
			     "Sandboxes, from a pool, restore or fork." },
	[METRIC_CREATE_SECONDS] = { "create_seconds_total", "source", "The time that those took." },
	[METRIC_EXPIRED] = { "expired_total", "template", "Leases that ran out." },
	[METRIC_BUILDS] = { "builds_total", "result", "Builds of templates." },
	[METRIC_DISCARDED] = { "pool_discarded_total", "template",
			       "Pooled VMs that were in doubt." },
	[METRIC_LEASES] = { "leases", "template", "Sandboxes that exist." },
	[METRIC_POOL_RUNNING] = { "pool_running", "template", "Running VMs that are ready." },
	[METRIC_POOL_PAUSED] = { "pool_paused", "template", "Paused VMs that are ready." },
	[METRIC_POOL_WANTED] = { "pool_wanted", "template", "How many should be." },
};

/* Each has its values by their labels, as those are written. */
static json_t *counters[METRICS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void add(json_t **series, enum metric metric, const char *tenant, const char *label,
		double amount)
{
	char labels[4 * NAME_SIZE];
	(void)snprintf(labels, sizeof(labels), "tenant=\"%s\",%s=\"%s\"", tenant,
		       families[metric].label, label);
	if (!series[metric])
		series[metric] = json_object();
	amount += json_real_value(json_object_get(series[metric], labels));
	json_object_set_new(series[metric], labels, json_real(amount));
}

void metrics_add(enum metric metric, const char *tenant, const char *label, double amount)
{
	hold(&lock);
	add(counters, metric, tenant, label, amount);
}

static void gather(json_t *series[static METRICS])
{
	auto_json json_t *leases = leases_of(NULL);
	auto_json json_t *templates = templates_of(NULL);
	const json_t *each;
	size_t i;

	json_array_foreach (leases, i, each)
		add(series, METRIC_LEASES, json_text(each, "tenant"), json_text(each, "template"),
		    1);
	json_array_foreach (templates, i, each) {
		const char *tenant = json_text(each, "tenant"), *name = json_text(each, "name");
		auto_json json_t *pool = pool_describe(each);
		const json_t *ready = json_object_get(pool, "ready");
		add(series, METRIC_POOL_RUNNING, tenant, name,
		    (double)json_count(ready, "running"));
		add(series, METRIC_POOL_PAUSED, tenant, name, (double)json_count(ready, "paused"));
		add(series, METRIC_POOL_WANTED, tenant, name, (double)pool_size(each));
	}

	hold(&lock);
	for (i = 0; i < METRIC_LEASES; i++)
		series[i] = json_copy(counters[i]);
}

int route_metrics(struct request *request, struct error *err)
{
	json_t *series[METRICS] = { 0 };
	struct bytes text = { 0 };
	char own[2 * NAME_SIZE] = "";
	(void)err;

	gather(series);
	if (!request->tenant.sees_all_metrics)
		(void)snprintf(own, sizeof(own), "tenant=\"%s\"", request->tenant.name);

	for (size_t i = 0; i < METRICS; i++) {
		const char *name = families[i].name, *labels;
		const json_t *value;
		bytes_format(&text, "# HELP vmfork_sandbox_%s %s\n# TYPE vmfork_sandbox_%s %s\n",
			     name, families[i].help, name, i < METRIC_LEASES ? "counter" : "gauge");
		json_object_foreach (series[i], labels, value)
			if (starts_with(labels, own))
				bytes_format(&text, "vmfork_sandbox_%s{%s} %.15g\n", name, labels,
					     json_real_value(value));
		json_decref(series[i]);
	}
	return http_reply_bytes(request, "text/plain; version=0.0.4", &text);
}
