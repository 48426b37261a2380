#include "pull.h"

#include <fnmatch.h>
#include <poll.h>

#include "base/image_ref.h"
#include "base/units.h"
#include "base/util.h"
#include "client.h"
#include "terminal.h"

#define PROGRESS_INTERVAL_MS 200

/* What leads skopeo to this user's logins, mirrors, certificates and proxies. */
static json_t *registry_env(void)
{
	static const char *const patterns[] = {
		"PATH=*",	   "HOME=*",	   "XDG_*",	 "REGISTRY_AUTH_FILE=*",
		"DOCKER_CONFIG=*", "CONTAINERS_*", "SSL_CERT_*", "HTTP*_PROXY=*",
		"NO_PROXY=*",
	};
	json_t *env = allocated(json_array());
	for (char **variable = environ; *variable; variable++)
		for (size_t i = 0; i < ARRAY_SIZE(patterns); i++)
			if (fnmatch(patterns[i], *variable, FNM_CASEFOLD) == 0)
				json_array_append_new(env, json_string(*variable));
	return env;
}

int params_set_image(json_t *params, const char *text)
{
	struct image_ref ref;
	struct error err;
	if (image_ref_parse(&ref, text, true, &err) < 0)
		return fail("%s", err.message);
	return params_set_text(params, "image", ref.file[0] ? ref.name : text);
}

struct progress {
	struct image_ref ref;
	char *label;
	char phase[32];
};

static void show(struct progress *progress, const json_t *pull)
{
	const char *phase = json_text(pull, "phase");
	uint64_t bytes = (uint64_t)json_integer_value(json_object_get(pull, "bytes"));

	if (isatty(STDERR_FILENO))
		fprintf(stderr, "\rvmctl: %s %.50s: %s\033[K", phase, progress->label,
			format_size(bytes).text);
	else if (strcmp(phase, progress->phase))
		report("%s %s", phase, progress->label);
	(void)snprintf(progress->phase, sizeof(progress->phase), "%s", phase);
}

static void update(struct vmfork_store *store, struct progress *progress)
{
	auto_outcome struct outcome outcome = { 0 };
	if (vmfork_call(store, "image.pulls", NULL, &outcome.result, NULL) < 0)
		return;

	auto_json json_t *result = outcome_json(&outcome);
	size_t i;
	const json_t *pull;
	json_array_foreach (json_object_get(result, "pulls"), i, pull)
		if (!strcmp(json_text(pull, "image"), progress->ref.name))
			show(progress, pull);
}

static int await(struct vmfork_store *store, struct vmfork_request *request,
		 const struct pull *pull)
{
	struct error ignored;
	auto_free char *label = printable(pull->tag ? pull->tag : pull->image, NULL);
	struct progress progress = { .label = label };
	image_ref_parse(&progress.ref, pull->image, true, &ignored);

	int status = 0;
	while (!vmfork_request_done(request) && status == 0) {
		struct pollfd fds[] = { { vmfork_fd(store), POLLIN }, { signals_fd(), POLLIN } };
		if (poll(fds, ARRAY_SIZE(fds), PROGRESS_INTERVAL_MS) == 0)
			update(store, &progress);
		vmfork_step(store, NULL);
		int caught = fds[1].revents ? signals_next() : 0;
		if (caught && caught != SIGWINCH)
			status = FAILED;
	}
	if (progress.phase[0] && isatty(STDERR_FILENO))
		fputs("\r\033[K", stderr);
	return status < 0 ? fail("interrupted while getting %s", label) : 0;
}

/* Takes `params`. Returns what vmfork_request_wait() does, or 1 after reporting a failure. */
static int request(const char *method, json_t *params, const struct pull *pull,
		   struct outcome *outcome)
{
	struct vmfork_store *store = client_open(VMFORK_OPEN_START_DAEMON);
	struct vmfork_request *started = NULL;
	auto_json json_t *all = params;

	json_object_update_new(all, allocated(json_pack("{sb so}", "insecure", pull->insecure,
							"registry_env", registry_env())));
	int status = !store || (pull->policy && params_set_text(all, "pull", pull->policy) < 0) ||
		     client_start(method, all, &started) < 0 || await(store, started, pull) < 0;
	if (status == 0)
		status = vmfork_request_wait(started, &outcome->result, &outcome->error);
	vmfork_request_free(started);
	return status;
}

static json_t *conclude(const struct outcome *outcome, int status)
{
	return status > 0 || outcome_check(outcome, status) < 0 ? NULL : outcome_json(outcome);
}

static json_t *move_snapshot(const char *method, const struct pull *pull)
{
	auto_json json_t *params = allocated(json_object());
	auto_outcome struct outcome outcome = { 0 };

	if (params_set_text(params, "reference", pull->image) < 0 ||
	    (pull->snapshot && params_set_text(params, "name", pull->snapshot) < 0))
		return NULL;
	return conclude(&outcome, request(method, take_ptr(params), pull, &outcome));
}

json_t *pull_snapshot(const struct pull *pull)
{
	return move_snapshot("snapshot.pull", pull);
}

json_t *push_snapshot(const struct pull *push)
{
	return move_snapshot("snapshot.push", push);
}

json_t *pull_image(const struct pull *pull)
{
	auto_json json_t *params = allocated(json_object());
	auto_outcome struct outcome outcome = { 0 };

	if (params_set_image(params, pull->image) < 0 ||
	    (pull->tag && params_set_text(params, "tag", pull->tag) < 0))
		return NULL;
	int status = request("image.pull", take_ptr(params), pull, &outcome);
	return status == -EMEDIUMTYPE && pull->takes_snapshot ? pull_snapshot(pull)
							      : conclude(&outcome, status);
}
