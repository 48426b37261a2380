#include "sandbox/util/metrics.h"

#include "sandbox/util/bytes.h"
#include "service/prometheus.h"

static const struct family {
	const char *name, *label, *help;
} families[] = {
	{ "requests_total", "status", "Requests that were answered." },
	{ "created_total", "source", "Sandboxes, from a pool, restore or fork." },
	{ "create_seconds_total", "source", "The time that those took." },
	{ "expired_total", "template", "Leases that ran out." },
	{ "builds_total", "result", "Builds of templates." },
	{ "pool_discarded_total", "template", "Pooled VMs that were in doubt." },
	{ "leases", "template", "Sandboxes that exist." },
	{ "pool_running", "template", "Running VMs that are ready." },
	{ "pool_paused", "template", "Paused VMs that are ready." },
	{ "pool_wanted", "template", "How many should be." },
};

/* A sample's key is its metric's name, a space and its labels. */
static json_t *counters;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void metrics_add(json_t *samples, const char *name, const char *tenant, const char *label,
		 double amount)
{
	const struct family *family = families;
	while (strcmp(family->name, name) != 0)
		family++;
	auto_free char *key =
		text_format("%s tenant=\"%s\",%s=\"%s\"", name, tenant, family->label, label);
	amount += json_real_value(json_object_get(samples, key));
	json_object_set_new(samples, key, json_real(amount));
}

void metrics_count(const char *name, const char *tenant, const char *label, double amount)
{
	hold(&lock);
	counters = counters ?: json_object();
	metrics_add(counters, name, tenant, label, amount);
}

json_t *metrics_copy(void)
{
	hold(&lock);
	return json_copy(counters) ?: json_object();
}

void metrics_write(FILE *out, json_t *samples, const char *tenant)
{
	auto_free char *labels = tenant ? text_format("tenant=\"%s\"", tenant) : NULL;
	const json_t *value;
	const char *key;

	for (size_t i = 0; i < ARRAY_SIZE(families); i++) {
		auto_free char *name = text_format("vmfork_sandbox_%s", families[i].name);
		auto_free char *start = text_format("%s %s", families[i].name, labels ?: "");
		prometheus_heading(out, name, strstr(name, "_total") ? "counter" : "gauge",
				   families[i].help);
		json_object_foreach (samples, key, value)
			if (starts_with(key, start))
				prometheus_sample(out, name, "", strchr(key, ' ') + 1,
						  json_real_value(value));
	}
}
