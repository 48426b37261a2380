/* What a template is made from: which sources a tenant may name, and the id that follows. */
#include <fts.h>
#include <sys/stat.h>

#include "base/image_ref.h"
#include "base/sha256.h"
#include "sandbox/dockerfile/dockerfile.h"
#include "sandbox/model/build.h"
#include "sandbox/model/interpreter.h"
#include "sandbox/util/backend.h"

/* Both are real paths. */
static bool is_within(const char *path, const char *directory)
{
	size_t length = strcmp(directory, "/") == 0 ? 0 : strlen(directory);
	return strncmp(path, directory, length) == 0 && (!path[length] || path[length] == '/');
}

static bool is_offered(const char *path)
{
	for (size_t i = 0; i < json_array_size(settings.sources); i++)
		if (is_within(path, json_text_at(settings.sources, i)))
			return true;
	return !settings.sources;
}

static bool exposes_secrets(const char *path)
{
	const char *const secrets[] = { settings.token_file, settings.state, settings.store,
					"/proc", "/sys" };

	for (size_t i = 0; i < ARRAY_SIZE(secrets); i++) {
		auto_free char *secret = realpath(secrets[i], NULL);
		if (secret && (is_within(path, secret) || is_within(secret, path)))
			return true;
	}
	return false;
}

/* Returns the real path, or NULL. What exists outside of --sources is no tenant's business. */
static char *admit_path(const char *given, struct error *err)
{
	if (given[0] != '/')
		return error_null(err, EINVAL, "%s must be an absolute path on the service's host",
				  given);
	auto_free char *path = realpath(given, NULL);
	if (!path && !settings.sources)
		return error_null(err, EINVAL, "cannot use %s: %m", given);
	if (!path || !is_offered(path))
		return error_null(err, EACCES,
				  "%s is not among the sources that the service offers", given);
	if (exposes_secrets(path))
		return error_null(err, EACCES,
				  "%s cannot be a source: it has the service's own files in it, or "
				  "is one of them",
				  given);
	return take_ptr(path);
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
	return strcmp((*a)->fts_name, (*b)->fts_name);
}

/* Any change to a file moves its ctime, and this spares reading them all. */
static json_t *stamp_tree(char *path, struct error *err)
{
	FTS *walk = fts_open((char *[]){ path, NULL }, FTS_PHYSICAL | FTS_NOCHDIR, by_name);
	if (!walk)
		return error_null(err, errno, "cannot read %s: %m", path);

	struct sha256_ctx hash;
	sha256_init(&hash);
	for (const FTSENT *entry; (entry = fts_read(walk));) {
		const struct stat *status = entry->fts_statp;
		if (entry->fts_info == FTS_NS || entry->fts_info == FTS_DP)
			continue;
		int64_t facts[] = { (int64_t)status->st_ino, status->st_size,
				    status->st_ctim.tv_sec, status->st_ctim.tv_nsec };
		sha256_update(&hash, entry->fts_pathlen + 1U, (const uint8_t *)entry->fts_path);
		sha256_update(&hash, sizeof(facts), (const uint8_t *)facts);
	}
	fts_close(walk);
	return json_string(sha256_finish(&hash).text);
}

/* Each of these returns the source, and puts what stands for its content in `identity`. */
static json_t *resolve_rootfs(const char *given, json_t *identity, struct error *err)
{
	auto_free char *path = admit_path(given, err);
	if (!path || json_object_set_new(identity, "rootfs", stamp_tree(path, err)) < 0)
		return NULL;
	return json_pack("{ss}", "rootfs", path)
		       ?: error_null(err, EINVAL, "%s leads to a path that is not UTF-8", given);
}

static json_t *resolve_image(const char *reference, bool again, json_t *identity, struct error *err)
{
	struct image_ref ref;
	if (image_ref_parse(&ref, reference, false, err) < 0)
		return NULL;
	auto_free char *path = ref.file[0] ? admit_path(ref.file, err) : NULL;
	if (ref.file[0] && !path)
		return NULL;

	auto_json json_t *image = backend_ask(
		"image.pull",
		json_pack("{ss ss}", "image", reference, "pull", again ? "always" : "missing"),
		err);
	if (!image && (err->code == EIO || err->code == ENOENT || err->code == EBADMSG))
		err->code = ENOEXEC;
	if (!image)
		return NULL;
	json_object_set(identity, "image", json_object_get(image, "id"));
	return json_pack("{ss ss s[] sb}", "image", json_text(image, "id"), "pull", "never",
			 "entrypoint", "no_health_check", true);
}

static json_t *resolve(const json_t *spec, json_t *identity, struct error *err)
{
	const char *rootfs = json_text_or_null(spec, "rootfs"),
		   *image = json_text_or_null(spec, "image");
	bool has_dockerfile = json_object_get(spec, "dockerfile");
	bool again = json_flag(spec, "rebuild");

	if (json_object_get(spec, "base"))
		return json_copy(json_object_get(spec, "base"));
	if (has_dockerfile + !!image + !!rootfs != 1)
		return error_null(err, EINVAL,
				  "a template has one source: image, rootfs or dockerfile");
	if (!has_dockerfile &&
	    (json_object_get(spec, "context") || json_object_get(spec, "build_args")))
		return error_null(err, EINVAL, "context and build_args are for a dockerfile");
	if (!has_dockerfile)
		return rootfs ? resolve_rootfs(rootfs, identity, err)
			      : resolve_image(image, again, identity, err);

	auto_json json_t *dockerfile = dockerfile_parse(spec, err);
	json_object_set(identity, "dockerfile", json_object_get(dockerfile, "text"));
	return dockerfile ? resolve_image(json_text(dockerfile, "from"), again, identity, err)
			  : NULL;
}

/* Without what has no bearing on the snapshot, or says the same as its absence. */
static json_t *canonical(const json_t *spec)
{
	static const char *const incidental[] = { "name", "pool", "rebuild", "timeout_ms",
						  "archives" };
	json_t *identity = json_object(), *value;
	const char *key;

	json_object_foreach ((json_t *)spec, key, value)
		if (json_array_size(value) || json_object_size(value) ||
		    (!json_is_array(value) && !json_is_object(value)))
			json_object_set(identity, key, value);
	for (size_t i = 0; i < ARRAY_SIZE(incidental); i++)
		json_object_del(identity, incidental[i]);
	return identity;
}

json_t *source_resolve(const json_t *spec, char id[static TEMPLATE_ID_LENGTH + 1],
		       struct error *err)
{
	auto_json json_t *identity = canonical(spec);
	auto_json json_t *source = resolve(spec, identity, err);
	if (!source ||
	    json_object_set_new(identity, "guest", backend_ask("host.guest", NULL, err)) < 0)
		return NULL;

	if (json_object_get(spec, "python"))
		json_object_set_new(identity, "interpreter", json_string(interpreter_source));
	auto_free char *text = allocated(json_dumps(identity, JSON_COMPACT | JSON_SORT_KEYS));
	*(char *)mempcpy(id, sha256_of(text, strlen(text)).text, TEMPLATE_ID_LENGTH) = '\0';
	return take_ptr(source);
}
