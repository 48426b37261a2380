/*
 * The control plane's routes that build a template. A build is asked for, given its files, and
 * started, and a thread then carries it out. Its record is in memory alone.
 */
#include "sandbox/e2b/parts.h"
#include "sandbox/model/publish.h"
#include "sandbox/util/backend.h"

#define MAX_BUILDS 16 /* Of a tenant. Its oldest that is not under way makes room. */
#define MAX_UPLOADS 64
#define ID_SIZE 33

/*
 * By its id, each has "tenant", "request" (its body), "name", "status", any "reason", and
 * "uploads": descriptors by their hashes. Only the thread of a build that has started touches
 * those.
 */
static json_t *builds;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void close_uploads(json_t *uploads)
{
	const char *hash;
	const json_t *fd;

	json_object_foreach (uploads, hash, fd)
		close((int)json_integer_value(fd));
}

/* Under the lock. Gives the uploads of any that it drops. */
static int make_room(const char *tenant, json_t **dropped, struct error *err)
{
	const char *id, *oldest = NULL;
	json_t *build;
	size_t count = 0;

	json_object_foreach (builds, id, build) {
		if (!json_text_is(build, "tenant", tenant))
			continue;
		count++;
		oldest = oldest ?: json_text_is(build, "status", "building") ? NULL : id;
	}
	if (count < MAX_BUILDS)
		return 0;
	if (!oldest)
		return error_set(err, EUSERS, "%d of your builds are under way; try again",
				 MAX_BUILDS);
	*dropped = json_deep_copy(json_object_get(json_object_get(builds, oldest), "uploads"));
	return json_object_del(builds, oldest);
}

static int add_build(const struct request *request, const char *id, const char *name,
		     json_t **dropped, struct error *err)
{
	hold(&lock);
	builds = builds ?: json_object();
	return make_room(request->tenant.name, dropped, err)
		       ?: json_object_set_new(builds, id,
					      json_pack("{ss so ss ss s{}}", "tenant",
							request->tenant.name, "request",
							json_deep_copy(request->body), "name", name,
							"status", "waiting", "uploads"));
}

int e2b_request_build(struct request *request, struct error *err)
{
	const char *given =
		json_text_or_null(request->body, "name") ?: json_text(request->body, "alias");
	json_t *tags = json_object_get(request->body, "tags");
	auto_json json_t *dropped = NULL;
	char id[ID_SIZE], name[NAME_SIZE];

	random_hex(id, sizeof(id));
	json_object_set_new(request->body, "name", json_string(given));
	if (e2b_template_name(name, json_text(request->body, "name"), NULL, err) < 0 ||
	    add_build(request, id, name, &dropped, err) < 0)
		return error_result(err);
	close_uploads(dropped);
	return http_reply(request, 202,
			  json_pack("{ss ss sb s[s] s[s] so}", "templateID", name, "buildID", id,
				    "public", false, "names", name, "aliases", name, "tags",
				    json_incref(tags) ?: json_array()));
}

/* Under the lock. A NULL `tenant` is any. */
static json_t *find(const struct request *request, const char *tenant, const char *status,
		    struct error *err)
{
	json_t *build = json_object_get(builds, json_text(request->params, "build"));

	if (!build || (tenant && !json_text_is(build, "tenant", tenant)))
		return error_null(err, ENOENT, "no such build; the service may have restarted");
	if (status && !json_text_is(build, "status", status))
		return error_null(err, EINVAL, "the build has been started already");
	return build;
}

/* The files are for the latest build of that name which waits. Its id is the link's secret. */
int e2b_link_upload(struct request *request, struct error *err)
{
	const char *id, *latest = NULL, *hash = json_text(request->params, "hash");
	json_t *build;

	hold(&lock);
	json_object_foreach (builds, id, build)
		if (json_text_is(build, "tenant", request->tenant.name) &&
		    json_text_is(build, "status", "waiting") &&
		    json_text_is(build, "name", json_text(request->params, "name")))
			latest = id;
	if (!latest)
		return error_set(err, ENOENT, "no build of that template waits for files");

	auto_free char *url =
		text_format("%s://%s/templates/uploads/%s/%s",
			    http_header(request, "X-Forwarded-Proto") ?: "http",
			    http_header(request, "Host") ?: "localhost", latest, hash);
	return http_reply(request, 201,
			  json_pack("{sb so}", "present", false, "url", json_printable(url)));
}

int e2b_admit_upload(struct request *request, struct error *err)
{
	char tenant[NAME_SIZE];

	pthread_mutex_lock(&lock);
	const json_t *build = find(request, NULL, "waiting", err);
	copy_text(tenant, json_text(build, "tenant"));
	pthread_mutex_unlock(&lock);
	return build ? http_admit(request, NULL, tenant, err) : error_result(err);
}

int e2b_finish_upload(struct request *request, struct error *err)
{
	const char *hash = json_text(request->params, "hash");
	if (hash[strspn(hash, "0123456789abcdef")] || strlen(hash) > 128 || request->spool < 0)
		return error_set(err, EINVAL,
				 "an upload is a tar file, under its hash in hexadecimal");

	hold(&lock);
	json_t *uploads = json_object_get(find(request, NULL, "waiting", err), "uploads");
	if (!uploads)
		return error_result(err);
	if (json_object_size(uploads) == MAX_UPLOADS)
		return error_set(err, EFBIG, "a build can copy at most %d times", MAX_UPLOADS);
	if (!json_object_get(uploads, hash))
		json_object_set_new(uploads, hash, json_integer(take_fd(&request->spool)));
	return http_reply(request, 200, NULL);
}

struct job {
	struct tenant tenant;
	char id[ID_SIZE];
	json_t *build, *body; /* Copies. */
};

static int carry_out(const struct job *job, struct error *err)
{
	const json_t *request = json_object_get(job->build, "request"),
		     *tags = json_object_get(request, "tags");
	auto_json json_t *spec = e2b_recipe(job->tenant.name, request, job->body,
					    json_object_get(job->build, "uploads"), err);
	struct publish_options options = { &job->tenant, json_text(job->build, "name") };
	auto_record struct template *made =
		spec ? publish_spec(&options, spec, &(bool){ false }, err) : NULL;

	for (size_t i = 0; made && i < json_array_size(tags); i++)
		if (e2b_add_tag(&job->tenant, json_text(request, "name"), json_text_at(tags, i),
				err) < 0)
			return error_result(err);
	return made ? 0 : error_result(err);
}

static void end_job(struct job *job, const struct error *failure)
{
	close_uploads(json_object_get(job->build, "uploads"));
	pthread_mutex_lock(&lock);
	json_object_update_new(
		json_object_get(builds, job->id),
		json_pack("{ss so* s{}}", "status", failure ? "error" : "ready", "reason",
			  failure ? json_printable(failure->message) : NULL, "uploads"));
	pthread_mutex_unlock(&lock);
	json_decref(job->build);
	json_decref(job->body);
	free(job);
}

static void *run_job(void *job)
{
	struct error err;

	backend_may_start_daemon = true;
	end_job(job, carry_out(job, &err) < 0 ? &err : NULL);
	return NULL;
}

int e2b_start_build(struct request *request, struct error *err)
{
	pthread_mutex_lock(&lock);
	json_t *build = find(request, request->tenant.name, "waiting", err);
	json_object_set_new(build, "status", json_string("building"));
	build = json_deep_copy(build);
	pthread_mutex_unlock(&lock);
	if (!build)
		return error_result(err);

	struct job *job = allocated(malloc(sizeof(*job)));
	*job = (struct job){ request->tenant, .build = build, .body = take_ptr(request->body) };
	copy_text(job->id, json_text(request->params, "build"));
	if (thread_start(run_job, job, err) < 0)
		end_job(job, err);
	return http_reply(request, 202, NULL);
}

int e2b_build_status(struct request *request, struct error *err)
{
	hold(&lock);
	const json_t *build = find(request, request->tenant.name, NULL, err);
	if (!build)
		return error_result(err);

	const char *reason = json_text_or_null(build, "reason");
	return http_reply(request, 200,
			  json_pack("{ss ss ss s[] s[] so*}", "templateID",
				    json_text(build, "name"), "buildID",
				    json_text(request->params, "build"), "status",
				    json_text(build, "status"), "logs", "logEntries", "reason",
				    reason ? json_pack("{ss}", "message", reason) : NULL));
}
