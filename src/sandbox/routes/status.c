/* Routes for whoever monitors the service. */
#include "sandbox/model/pool.h"
#include "sandbox/routes/routes.h"
#include "sandbox/util/backend.h"
#include "sandbox/util/metrics.h"

#define HEALTH_TIMEOUT_MS 5000

int route_health(struct request *request, struct error *err)
{
	auto_json json_t *version =
		backend_call(&(struct call){ "version", NULL, HEALTH_TIMEOUT_MS }, err);
	if (!version)
		return error_set(err, EAGAIN, "vmforkd does not answer");
	return http_reply(request, 200, json_pack("{ss}", "version", VMFORK_VERSION));
}

int route_metrics(struct request *request, struct error *err)
{
	const char *tenant = request->tenant.sees_all_metrics ? NULL : request->tenant.name;
	auto_records struct lease **leases = leases_of(tenant, NULL);
	auto_records struct template **templates = templates_of(tenant);
	auto_json json_t *samples = metrics_copy();

	for (struct lease **each = leases; *each; each++)
		metrics_add(samples, "leases", (*each)->tenant, (*each)->template, 1);
	for (struct template **each = templates; *each; each++) {
		const char *owner = (*each)->tenant, *name = (*each)->name;
		struct pool_size wanted = (*each)->pool, ready = pool_count_ready(*each, err);
		metrics_add(samples, "pool_running", owner, name, (double)ready.running);
		metrics_add(samples, "pool_paused", owner, name, (double)ready.paused);
		metrics_add(samples, "pool_wanted", owner, name,
			    (double)(wanted.running + wanted.paused));
	}

	struct bytes text = { 0 };
	FILE *out = allocated(open_memstream(&text.data, &text.size));
	metrics_write(out, samples, tenant);
	(void)fclose(out);
	return http_reply_text(request, 200, "text/plain; version=0.0.4", text.data);
}
