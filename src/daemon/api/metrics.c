#include "daemon/api/metrics.h"

#include "daemon/api/call.h"
#include "daemon/api/server.h"
#include "daemon/ops/spare.h"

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

	pthread_mutex_lock(&lock);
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
	pthread_mutex_unlock(&lock);
}

void metrics_count_call(const char *method, uint64_t ns, bool failed)
{
	observe(&calls, method, "", ns, failed);
}

void metrics_count_phases(const char *operation, const struct phases *phases)
{
	for (size_t i = 0; i < phases->count; i++)
		observe(&steps, operation, phases->list[i].name, phases->list[i].ns, false);
}

void metrics_count_pause(const char *operation, uint64_t ns)
{
	if (ns > 0)
		observe(&pauses, operation, "", ns, false);
}

static void print_heading(FILE *out, const char *name, const char *type, const char *help)
{
	fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void print_series(FILE *out, const struct family *family, const struct series *series)
{
	char labels[128];
	int length =
		snprintf(labels, sizeof(labels), "%s=\"%s\"", family->first_label, series->first);
	if (family->second_label)
		(void)snprintf(labels + length, sizeof(labels) - (size_t)length, ",%s=\"%s\"",
			       family->second_label, series->second);

	uintmax_t count = 0;
	for (size_t i = 0; i < ARRAY_SIZE(bounds_s); i++)
		fprintf(out, "%s_bucket{%s,le=\"%g\"} %ju\n", family->name, labels, bounds_s[i],
			count += series->buckets[i]);
	count += series->buckets[ARRAY_SIZE(bounds_s)];
	fprintf(out, "%s_bucket{%s,le=\"+Inf\"} %ju\n", family->name, labels, count);
	fprintf(out, "%s_sum{%s} %.6f\n", family->name, labels, (double)series->sum_ns / NS_PER_S);
	fprintf(out, "%s_count{%s} %ju\n", family->name, labels, count);
}

static void print_histograms(FILE *out)
{
	const struct family *families[] = { &calls, &steps, &pauses };

	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < ARRAY_SIZE(families); i++) {
		print_heading(out, families[i]->name, "histogram", families[i]->help);
		for (size_t n = 0; n < families[i]->count; n++)
			print_series(out, families[i], &families[i]->series[n]);
	}
	print_heading(out, "vmfork_call_failures_total", "counter", "Calls that got an error.");
	for (size_t n = 0; n < calls.count; n++)
		fprintf(out, "vmfork_call_failures_total{method=\"%s\"} %ju\n",
			calls.series[n].first, (uintmax_t)calls.series[n].failures);
	pthread_mutex_unlock(&lock);
}

static void print_gauge(FILE *out, const char *name, const char *labels, uintmax_t value,
			const char *help)
{
	print_heading(out, name, "gauge", help);
	fprintf(out, "%s%s %ju\n", name, labels, value);
}

static void print_gauges(FILE *out, struct daemon *daemon)
{
	size_t in_state[VM_FAILED + 1] = { 0 };
	const struct vm *vm;
	pthread_mutex_lock(&daemon->lock);
	TAILQ_FOREACH (vm, &daemon->vms, link)
		in_state[vm->run.state] += vm->listed;
	pthread_mutex_unlock(&daemon->lock);

	print_heading(out, "vmfork_vms", "gauge", "VMs, by their state.");
	for (enum vm_state state = VM_RUNNING; state <= VM_FAILED; state++)
		fprintf(out, "vmfork_vms{state=\"%s\"} %zu\n", vm_state_name(state),
			in_state[state]);

	uint64_t total, available;
	store_space(&daemon->store, &total, &available);
	print_gauge(out, "vmfork_store_size_bytes", "", total,
		    "The size of the store's file system.");
	print_gauge(out, "vmfork_store_free_bytes", "", available, "What is free of that.");
	print_gauge(out, "vmfork_connections", "", server_count_clients(),
		    "Connections to the socket.");
	print_gauge(out, "vmfork_spare_vmms", "", spare_count(), "VMMs that are ready for a VM.");
	print_gauge(out, "vmfork_build_info", "{version=\"" VMFORK_VERSION "\"}", 1,
		    "The daemon's version.");
}

int method_metrics(struct call *call, struct error *err)
{
	auto_free char *text = NULL;
	size_t size;
	FILE *out = open_memstream(&text, &size);
	if (out) {
		print_gauges(out, call->daemon);
		print_histograms(out);
	}
	if (!out || fclose(out) != 0)
		return error_errno(err, "writing the metrics");
	call->result = json_pack("{ss}", "text", text);
	return 0;
}
