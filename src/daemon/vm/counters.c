#include "daemon/vm/counters.h"

#include "base/thread.h"
#include "service/prometheus.h"

#define MAX_SERIES 128

static const double bounds_s[] = {
	0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05,
	0.1,	0.25,	 0.5,	 1,	2.5,	5,     10,   30,
};

struct series {
	const char *first, *second; /* The values of its labels. */
	uint64_t buckets[ARRAY_SIZE(bounds_s) + 1];
	uint64_t sum_ns;
	uint64_t failures;
};

struct family {
	const char *name, *help, *first_label, *second_label;
	size_t count;
	struct series series[MAX_SERIES];
};

static struct family calls = { "vmfork_call_seconds", "How long calls took.", "method" };
static struct family steps = { "vmfork_phase_seconds", "How long the phases of operations took.",
			       "operation", "phase" };
static struct family pauses = { "vmfork_pause_seconds", "How long operations kept a guest paused.",
				"operation" };
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void observe(struct family *family, const char *first, const char *second, uint64_t ns,
		    bool failed)
{
	size_t bucket = 0;
	while (bucket < ARRAY_SIZE(bounds_s) && (double)ns / NS_PER_S > bounds_s[bucket])
		bucket++;

	hold(&lock);
	struct series *series = family->series, *end = series + family->count;
	while (series < end &&
	       (strcmp(series->first, first) != 0 || strcmp(series->second, second) != 0))
		series++;
	if (series == end && family->count < MAX_SERIES)
		family->series[family->count++] = (struct series){ first, second };
	if (series < family->series + family->count) {
		series->buckets[bucket]++;
		series->sum_ns += ns;
		series->failures += failed;
	}
}

void counters_add_call(const char *method, uint64_t ns, bool failed)
{
	observe(&calls, method, "", ns, failed);
}

void counters_add_phases(const char *operation, const struct phases *phases)
{
	for (size_t i = 0; i < phases->count; i++)
		observe(&steps, operation, phases->list[i].name, phases->list[i].ns, false);
	if (phases->pause_ns > 0)
		observe(&pauses, operation, "", phases->pause_ns, false);
}

static void print_series(FILE *out, const struct family *family, const struct series *series)
{
	char labels[128];
	int length =
		snprintf(labels, sizeof(labels), "%s=\"%s\"", family->first_label, series->first);
	if (family->second_label)
		(void)snprintf(labels + length, sizeof(labels) - (size_t)length, ",%s=\"%s\"",
			       family->second_label, series->second);

	double count = 0;
	for (size_t i = 0; i < ARRAY_SIZE(series->buckets); i++) {
		char bucket[160], bound[16] = "+Inf";
		if (i < ARRAY_SIZE(bounds_s))
			(void)snprintf(bound, sizeof(bound), "%g", bounds_s[i]);
		(void)snprintf(bucket, sizeof(bucket), "%s,le=\"%s\"", labels, bound);
		prometheus_sample(out, family->name, "_bucket", bucket,
				  count += (double)series->buckets[i]);
	}
	prometheus_sample(out, family->name, "_sum", labels, (double)series->sum_ns / NS_PER_S);
	prometheus_sample(out, family->name, "_count", labels, count);
}

void counters_print(FILE *out)
{
	const struct family *families[] = { &calls, &steps, &pauses };
	const char *failures = "vmfork_call_failures_total";

	hold(&lock);
	for (size_t i = 0; i < ARRAY_SIZE(families); i++) {
		prometheus_heading(out, families[i]->name, "histogram", families[i]->help);
		for (size_t n = 0; n < families[i]->count; n++)
			print_series(out, families[i], &families[i]->series[n]);
	}
	prometheus_heading(out, failures, "counter", "Calls that got an error.");
	for (size_t n = 0; n < calls.count; n++) {
		char labels[128];
		(void)snprintf(labels, sizeof(labels), "method=\"%s\"", calls.series[n].first);
		prometheus_sample(out, failures, "", labels, (double)calls.series[n].failures);
	}
}
