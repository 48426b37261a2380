#include "image/fetch.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/util.h"
#include "convert/limits.h"
#include "image/config.h"

#define MAX_DOCUMENT (4 * MIB)
#define COPY "image" /* In the scratch directory. */

static void forget_config(struct fetch *fetch)
{
	free(take_ptr(fetch->config_text));
	json_decref(take_ptr(fetch->config));
}

void fetch_drop(struct fetch *fetch)
{
	forget_config(fetch);
	while (fetch->layer_count > 0)
		close(fetch->layers[--fetch->layer_count]);
	free(take_ptr(fetch->layers));
}

/* Its last words are a log line, which ends in msg="...". */
static int explain(const struct fetch *fetch, struct error *err)
{
	const char *quoted = strstr(err->message, " msg=");
	json_auto_t *message = quoted ? json_loads(quoted + strlen(" msg="),
						   JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, NULL)
				      : NULL;
	const char *text = json_string_value(message);
	if (!text)
		return error_result(err);

	error_format(err, EIO, "%s", text);
	for (char *c = err->message; (c = strchr(c, '\n'));)
		*c = ' ';
	if (strcasestr(text, "file too large"))
		return error_set(err, EINVAL, "a layer is over the limit of %ju GiB",
				 (uintmax_t)(LAYER_MAX_SIZE / GIB));
	if (!fetch->ref->file[0] && (strstr(text, "unauthorized") || strstr(text, "denied")))
		return error_wrap(err, "it does not exist, or needs `skopeo login`");
	return error_result(err);
}

static int run_skopeo(const struct fetch *fetch, const char *const *words, const char *insecure,
		      const char *target, const int *output, struct error *err)
{
	const struct image_ref *ref = fetch->ref;
	char source[sizeof(ref->name) + sizeof("docker://")];
	(void)snprintf(source, sizeof(source), "%s%s", ref->file[0] ? "" : "docker://", ref->name);

	const char *argv[16] = { FETCH_PROGRAM, "--tmpdir", fetch->scratch }, **next = argv + 3;
	while (*words)
		*next++ = *words++;
	/* As Docker has it, a registry on this host needs no certificate. */
	if (fetch->insecure || ref->is_on_loopback)
		*next++ = insecure;
	*next++ = source;
	*next = target;

	struct tool tool = { argv, fetch->env, .output = output, .client = fetch->client,
			     .max_file_size = LAYER_MAX_SIZE };
	return tool_run(fetch->peer, &tool, err) < 0 ? explain(fetch, err) : 0;
}

/* Returns NULL on failure. */
static json_t *read_document(int fd, const char *what, char **text, struct error *err)
{
	struct stat status;
	if (fstat(fd, &status) == 0 && (uint64_t)status.st_size > MAX_DOCUMENT) {
		error_format(err, EINVAL, "its %s is over the limit of 4 MiB", what);
		return NULL;
	}
	size_t size = (size_t)status.st_size;
	*text = calloc(1, size + 1);
	if (!*text || pread_full(fd, *text, size, 0) < 0) {
		error_format_errno(err, "reading its %s", what);
		return NULL;
	}

	json_error_t problem;
	json_t *json = json_loadb(*text, size, 0, &problem);
	if (!json)
		error_format(err, EBADMSG, "its %s is not valid JSON: %s", what, problem.text);
	return json;
}

static int read_config(struct fetch *fetch, int fd, struct error *err)
{
	forget_config(fetch);
	fetch->config = read_document(fd, "configuration", &fetch->config_text, err);
	if (!fetch->config)
		return error_result(err);
	fetch->id = sha256_of(fetch->config_text, strlen(fetch->config_text));
	return image_config_check(fetch->config, err);
}

int fetch_config(struct fetch *fetch, struct error *err)
{
	static const char *const words[] = { "inspect", "--config", "--raw", NULL };
	auto_fd int output = memfd_create("config", MFD_CLOEXEC);
	if (output < 0)
		return error_errno(err, "asking for its configuration");
	if (run_skopeo(fetch, words, "--tls-verify=false", NULL, &output, err) < 0)
		return error_result(err);
	return read_config(fetch, output, err);
}

/* With the peer's rights, since it could have put anything there. */
static int open_copied(const struct fetch *fetch, const char *name, struct error *err)
{
	char path[PATH_MAX];
	(void)snprintf(path, sizeof(path), "%s/" COPY "/%s", fetch->scratch, name);
	return peer_open(fetch->peer, path, "blob", err);
}

static int open_blob(const struct fetch *fetch, const json_t *descriptor, struct error *err)
{
	const char *hex = sha256_hex(json_string_value(json_object_get(descriptor, "digest")));
	if (!hex)
		return error_set(err, ENOTSUP,
				 "its manifest lacks a SHA-256 digest; push it again with a "
				 "current tool");
	return open_copied(fetch, hex, err);
}

static int open_layers(struct fetch *fetch, const json_t *layers, struct error *err)
{
	size_t count = json_array_size(image_config_diff_ids(fetch->config));
	if (json_array_size(layers) != count)
		return error_set(err, EBADMSG,
				 "its manifest has %zu layers, and its configuration has %zu",
				 json_array_size(layers), count);

	fetch->layers = calloc(count + 1, sizeof(int));
	if (!fetch->layers)
		return error_errno(err, "opening its layers");
	while (fetch->layer_count < count) {
		int fd = open_blob(fetch, json_array_get(layers, fetch->layer_count), err);
		if (fd < 0)
			return fd;
		fetch->layers[fetch->layer_count++] = fd;
	}
	return 0;
}

int fetch_image(struct fetch *fetch, struct error *err)
{
	static const char *const words[] = { "copy", "--quiet", "--remove-signatures", NULL };
	char target[PATH_MAX];
	(void)snprintf(target, sizeof(target), "dir:%s/" COPY, fetch->scratch);
	if (run_skopeo(fetch, words, "--src-tls-verify=false", target, NULL, err) < 0)
		return error_result(err);

	auto_free char *text = NULL;
	auto_fd int file = open_copied(fetch, "manifest.json", err);
	json_auto_t *manifest = file < 0 ? NULL : read_document(file, "manifest", &text, err);
	auto_fd int config =
		manifest ? open_blob(fetch, json_object_get(manifest, "config"), err) : -1;
	if (config < 0 || read_config(fetch, config, err) < 0)
		return error_result(err);
	return open_layers(fetch, json_object_get(manifest, "layers"), err);
}
