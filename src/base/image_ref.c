#include "base/image_ref.h"

#include <ctype.h>

#include "base/address.h"
#include "base/util.h"

#define MAX_REFERENCE 512

static const struct transport {
	const char *prefix;
	const char *ends_path; /* The characters that do, as a tag's colon. */
	const char *file;
} transports[] = {
	{ "oci:", ":", "/index.json" },
	{ "oci-archive:", ":", "" },
	{ "docker-archive:", ":", "" },
	{ "dir:", "", "/manifest.json" },
};

static const char *without(const char *text, const char *prefix)
{
	return starts_with(text, prefix) ? text + strlen(prefix) : text;
}

static const struct transport *find_transport(const char *text)
{
	for (size_t i = 0; i < ARRAY_SIZE(transports); i++)
		if (starts_with(text, transports[i].prefix))
			return &transports[i];
	return NULL;
}

const char *image_ref_path(const char *text)
{
	const struct transport *transport = find_transport(text);
	return transport ? text + strlen(transport->prefix) : NULL;
}

static int parse_local(struct image_ref *ref, const char *text, bool may_be_relative,
		       struct error *err)
{
	const struct transport *transport = find_transport(text);
	const char *path = image_ref_path(text);
	if (!path[0] || (path[0] != '/' && !may_be_relative))
		return error_set(err, EINVAL, "the image %.200s needs an absolute path after %s",
				 text, transport->prefix);

	auto_free char *directory = path[0] == '/' ? NULL : getcwd(NULL, 0);
	if (path[0] != '/' && !directory)
		return error_errno(err, "finding the working directory");
	if (directory && strpbrk(directory, transport->ends_path))
		return error_set(err, EINVAL, "an image's path cannot hold a colon, as %s does",
				 directory);
	if (snprintf(ref->name, sizeof(ref->name), "%s%s%s%s", transport->prefix,
		     directory ? directory : "", directory ? "/" : "",
		     without(path, "./")) >= (int)sizeof(ref->name))
		return error_set(err, EINVAL, "an image's path is over the limit of %d bytes",
				 PATH_MAX - 1);

	path = image_ref_path(ref->name);
	(void)snprintf(ref->file, sizeof(ref->file), "%.*s%s",
		       (int)strcspn(path, transport->ends_path), path, transport->file);
	return 0;
}

static bool is_on_loopback(const char *name)
{
	char host[sizeof(struct address_text)];
	uint32_t address;

	(void)snprintf(host, sizeof(host), "%.*s", (int)strcspn(name, ":/"), name);
	return strchr(name, '/') && (strcmp(host, "localhost") == 0 ||
				     (address_parse(host, &address) && address >> 24 == 127));
}

static bool is_reference(const char *text)
{
	for (const char *c = text; *c; c++)
		if (!isalnum((unsigned char)*c) && (c == text || !strchr("._-/:@", *c)))
			return false;
	return text[0] && strlen(text) <= MAX_REFERENCE;
}

int image_ref_parse(struct image_ref *ref, const char *text, bool may_be_relative,
		    struct error *err)
{
	*ref = (struct image_ref){ 0 };
	if (find_transport(text))
		return parse_local(ref, text, may_be_relative, err);

	const char *name = without(text, "docker://");
	if (!is_reference(name))
		return error_set(err, EINVAL,
				 "\"%.200s\" is not an image: write [REGISTRY/]NAME[:TAG], "
				 "oci:DIR[:TAG], oci-archive:FILE or docker-archive:FILE",
				 text);

	name = without(without(name, "index.docker.io/"), "docker.io/");
	if (!strchr(without(name, "library/"), '/'))
		name = without(name, "library/");

	/* A digest makes a tag moot, and skopeo takes only one of them. */
	const char *last = strrchr(name, '/') ? strrchr(name, '/') : name;
	const char *tag = strpbrk(last, ":@"), *digest = strchr(last, '@');
	(void)snprintf(ref->name, sizeof(ref->name), "%.*s%s",
		       (int)(tag ? (size_t)(tag - name) : strlen(name)), name,
		       digest ? digest
		       : tag  ? tag
			      : ":latest");
	ref->is_on_loopback = is_on_loopback(name);
	return 0;
}
