#include "jobs.h"

#include <poll.h>

#include "base/util.h"
#include "client.h"
#include "terminal.h"

struct job {
	const char *service;
	json_t *steps; /* Those that are left. */
	struct vmfork_request *request;
};

static json_t *add_step(json_t *jobs, const char *service, json_t *step)
{
	if (!json_object_get(jobs, service))
		json_object_set_new(jobs, service, allocated(json_array()));
	json_array_append_new(json_object_get(jobs, service), allocated(step));
	return step;
}

json_t *jobs_add_call(json_t *jobs, const char *service, const char *method, json_t *params,
		      const char *done)
{
	return add_step(jobs, service,
			json_pack("{ss so ss*}", "method", method, "params", params, "done", done));
}

void jobs_add_wait(json_t *jobs, const char *service, const char *other)
{
	add_step(jobs, service, json_pack("{ss}", "after", other));
}

/* The call's result must have `field` as `value`, which is taken; or must have it at all, if NULL.
 */
static void step_expect(json_t *step, const char *field, json_t *value, const char *otherwise)
{
	json_object_update_new(step, json_pack("{ss so* ss}", "field", field, "value", value,
					       "otherwise", otherwise));
}

void jobs_add_dependency(json_t *jobs, const char *service, const char *other,
			 const char *condition, const char *vm)
{
	jobs_add_wait(jobs, service, other);
	if (!strcmp(condition, "service_started"))
		return;

	bool healthy = !strcmp(condition, "service_healthy");
	json_t *step = jobs_add_call(jobs, service, "vm.wait",
				     json_pack("{ss sb}", "vm", vm, "healthy", healthy), NULL);
	auto_free char *otherwise =
		healthy ? format_text("it waits for %s to be healthy, which has no health check",
				      other)
			: format_text("it waits for %s, which has failed: see `vmctl compose logs`",
				      other);
	step_expect(step, healthy ? "health" : "exit_code", healthy ? NULL : json_integer(0),
		    otherwise);
}

static int check_result(const struct job *job, const json_t *step, const struct outcome *outcome)
{
	auto_json json_t *result = outcome_json(outcome);
	const json_t *found = json_object_get(result, json_text(step, "field"));
	const json_t *wanted = json_object_get(step, "value");

	if (json_object_get(step, "field") &&
	    (wanted ? !json_equal(found, wanted) : json_is_null(found)))
		return fail("%s: %s", job->service, json_text(step, "otherwise"));
	if (json_object_get(step, "done"))
		report("%s: %s", job->service, json_text(step, "done"));
	return 0;
}

static int finish_step(struct job *job)
{
	auto_outcome struct outcome outcome = { 0 };
	auto_json json_t *step = json_incref(json_array_get(job->steps, 0));
	int status = vmfork_request_wait(job->request, &outcome.result, &outcome.error);
	vmfork_request_free(take_ptr(job->request));
	json_array_remove(job->steps, 0);

	if (status < 0) {
		const char *message = vmfork_error_message(outcome.error);
		size_t length = strcspn(message, "\n");
		report("%s: %.*s", job->service, (int)length, message);
		report_quote(message + length);
		return FAILED;
	}
	outcome_check(&outcome, status);
	return check_result(job, step, &outcome);
}

/* Returns whether it got any further, or FAILED. */
static int advance(struct job *job, const json_t *jobs)
{
	const json_t *step = json_array_get(job->steps, 0);
	if (job->request)
		return !vmfork_request_done(job->request) ? false
		       : finish_step(job) < 0		  ? FAILED
							  : true;
	if (!step || json_array_size(json_object_get(jobs, json_text(step, "after"))) > 0)
		return false;
	if (json_object_get(step, "after"))
		return json_array_remove(job->steps, 0) == 0;
	return client_start(json_text(step, "method"), json_object_get(step, "params"),
			    &job->request) < 0
		       ? FAILED
		       : true;
}

static int run_all(struct job *all, size_t count, const json_t *jobs, struct vmfork_store *store)
{
	for (bool is_busy = true; is_busy;) {
		bool has_advanced = false, has_request = false;
		for (size_t i = 0; i < count; i++) {
			int status = advance(&all[i], jobs);
			if (status < 0)
				return FAILED;
			has_advanced |= status;
			has_request |= all[i].request != NULL;
		}
		if (has_request && !has_advanced) {
			struct pollfd fds[] = { { vmfork_fd(store), POLLIN },
						{ signals_fd(), POLLIN } };
			poll(fds, ARRAY_SIZE(fds), -1);
			if (fds[1].revents && signals_next() != SIGWINCH) {
				signals_release();
				return FAILED;
			}
			vmfork_step(store, NULL);
		}
		is_busy = has_advanced || has_request;
	}

	for (size_t i = 0; i < count; i++)
		if (json_array_size(all[i].steps) > 0)
			return fail("%s and the services around it wait for one another",
				    all[i].service);
	return 0;
}

int jobs_run(json_t *jobs)
{
	struct vmfork_store *store = client_open(VMFORK_OPEN_START_DAEMON);
	auto_free struct job *all = allocated(calloc(json_object_size(jobs) + 1, sizeof(*all)));
	size_t count = 0;
	const char *service;
	json_t *steps;
	json_object_foreach (jobs, service, steps)
		all[count++] = (struct job){ service, steps };

	int status = store ? run_all(all, count, jobs, store) : FAILED;

	/* A change that is under way is seen through, so that the next command finds its result. */
	for (size_t i = 0; i < count; i++) {
		if (all[i].request &&
		    strcmp(json_text(json_array_get(all[i].steps, 0), "method"), "vm.wait"))
			finish_step(&all[i]);
		vmfork_request_free(all[i].request);
	}
	return status;
}
