#include "image/skopeo.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/util.h"
#include "convert/limits.h"

#define MAX_DOCUMENT (4 * MIB)
#define COPY "image" /* In the scratch directory, which skopeo also uses for itself. */

struct place {
	char text[PATH_MAX + 128];
};

static struct place in_scratch(const struct skopeo *skopeo, const char *transport, const char *name)
{
	struct place place;
	(void)snprintf(place.text, sizeof(place.text), "%s%s/tmp/%s/%s", transport,
		       skopeo->scratch->store->path, skopeo->scratch->name, name);
	return place;
}

static struct place at_ref(const struct skopeo *skopeo)
{
	struct place place;
	(void)snprintf(place.text, sizeof(place.text), "%s%s",
		       skopeo->ref->file[0] ? "" : "docker://", skopeo->ref->name);
	return place;
}

/* skopeo resolves its paths, so another user's must be able to walk there. */
int skopeo_lend(const struct staging *scratch, const struct peer *peer, struct error *err)
{
	if (peer_is_other(peer) && (fchmod(scratch->store->tmp, 0711) < 0 ||
				    fchown(scratch->dir, peer->uid, peer->gid) < 0))
		return error_errno(err, "lending a directory to user %u", peer->uid);
	return 0;
}

/* Its last words are a log line, which ends in msg="...". */
static int explain(const struct skopeo *skopeo, struct error *err)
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
	if (strstr(text, "x509: ") || strstr(text, "HTTP response to HTTPS client"))
		return error_wrap(err, "it needs a valid certificate, or --insecure");
	if (!skopeo->ref->file[0] && (strstr(text, "unauthorized") || strstr(text, "denied")))
		return error_wrap(err, "it does not exist, or needs `skopeo login`");
	return error_result(err);
}

/* `words` has the subcommand, an option that turns the check of certificates off, and the rest. */
static int run(const struct skopeo *skopeo, const char *const *words, const int *output,
	       struct error *err)
{
	struct place scratch = in_scratch(skopeo, "", "");
	const char *argv[16] = { SKOPEO_PROGRAM, "--tmpdir", scratch.text, words[0] };
	const char **next = argv + 4;

	/* As Docker has it, a registry on this host needs no certificate. */
	for (words += skopeo->insecure || skopeo->ref->is_on_loopback ? 1 : 2; *words;)
		*next++ = *words++;
	struct tool tool = { argv, skopeo->env, .output = output, .client = skopeo->client,
			     .max_file_size = LAYER_MAX_SIZE };
	return tool_run(skopeo->peer, &tool, err) < 0 ? explain(skopeo, err) : 0;
}

#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })

json_t *skopeo_read(int fd, const char *what, char **text, struct error *err)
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

json_t *skopeo_inspect(const struct skopeo *skopeo, bool wants_config, char **text,
		       struct error *err)
{
	const char *what = wants_config ? "configuration" : "manifest";
	struct place source = at_ref(skopeo);
	auto_fd int output = memfd_create(what, MFD_CLOEXEC);

	if (output < 0) {
		error_format_errno(err, "asking for its %s", what);
		return NULL;
	}
	if (run(skopeo,
		WORDS("inspect", "--tls-verify=false", "--raw",
		      wants_config ? "--config" : "--config=false", source.text),
		&output, err) < 0)
		return NULL;
	return skopeo_read(output, what, text, err);
}

static int copy(const struct skopeo *skopeo, const char *insecure, bool is_verbatim,
		struct place source, struct place target, struct error *err)
{
	return run(skopeo,
		   WORDS("copy", insecure, "--quiet", "--remove-signatures",
			 is_verbatim ? "--preserve-digests" : "--preserve-digests=false",
			 source.text, target.text),
		   NULL, err);
}

int skopeo_get(const struct skopeo *skopeo, struct error *err)
{
	return copy(skopeo, "--src-tls-verify=false", false, at_ref(skopeo),
		    in_scratch(skopeo, "dir:", COPY), err);
}

int skopeo_get_layout(const struct skopeo *skopeo, struct error *err)
{
	return copy(skopeo, "--src-tls-verify=false", true, at_ref(skopeo),
		    in_scratch(skopeo, "oci:", COPY), err);
}

int skopeo_put_layout(const struct skopeo *skopeo, struct error *err)
{
	return copy(skopeo, "--dest-tls-verify=false", true, in_scratch(skopeo, "oci:", COPY),
		    at_ref(skopeo), err);
}

int skopeo_open(const struct skopeo *skopeo, const char *name, struct error *err)
{
	struct place path = in_scratch(skopeo, "", COPY "/");
	(void)snprintf(path.text + strlen(path.text), sizeof(path.text) - strlen(path.text), "%s",
		       name);
	return peer_open(skopeo->peer, path.text, "blob", err);
}

int skopeo_make_layout(const struct staging *scratch, const struct peer *peer, struct error *err)
{
	static const char *const names[] = { COPY, COPY "/blobs", COPY "/" SKOPEO_BLOBS };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (mkdirat(scratch->dir, names[i], 0700) < 0 ||
		    (peer_is_other(peer) &&
		     fchownat(scratch->dir, names[i], peer->uid, peer->gid, 0) < 0))
			return error_errno(err, "making a directory in the store");
	int layout = openat(scratch->dir, COPY, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return layout < 0 ? error_errno(err, "opening a directory in the store") : layout;
}
