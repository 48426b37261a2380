/* Where a service's image comes from. */
#include <ctype.h>

#include "arch/host.h"
#include "base/image_ref.h"
#include "base/util.h"
#include "path.h"
#include "service_keys.h"
#include "variables.h"

int read_image(const struct key *key)
{
	const char *text = key_text(key, key->value);
	if (!text)
		return FAILED;

	struct image_ref ref;
	struct error err;
	if (image_ref_parse(&ref, text, false, &err) < 0)
		return key_fail(key, ": %s", err.message);
	return json_object_set(key->run, "image", key->value);
}

int read_platform(const struct key *key)
{
	const char *text = key_text(key, key->value);
	if (text && strcmp(text, "linux") && !strstr(text, IMAGE_ARCHITECTURE) &&
	    !strstr(text, UNAME_ARCHITECTURE))
		return key_fail(key, " is %s, and VMs are linux/" IMAGE_ARCHITECTURE, text);
	return text ? 0 : FAILED;
}

int read_pull_policy(const struct key *key)
{
	const char *text = key_text(key, key->value);
	if (!text)
		return FAILED;
	if (!strcmp(text, "always") || !strcmp(text, "never") || !strcmp(text, "build"))
		return json_object_set(key->result, "pull", key->value);
	if (strcmp(text, "missing") && strcmp(text, "if_not_present"))
		warn_unsupported("%s: %s", key->where, text);
	return 0;
}

int read_build_text(const struct key *key)
{
	json_t *build = json_object_get(key->result, "build");
	return key_text(key, key->value) ? json_object_set(build, key->param, key->value) : FAILED;
}

int read_build_args(const struct key *key)
{
	json_t *pairs = key_pairs(key), *value;
	json_t *arguments =
		field_of(json_object_get(key->result, "build"), "arguments", json_object);
	const char *name;

	json_object_foreach (pairs, name, value) {
		const char *text = json_is_null(value)
					   ? variable_value(key->project->variables, name)
					   : json_string_value(value);
		json_object_set_new(arguments, name, json_string(text));
	}
	return pairs ? 0 : FAILED;
}

void finish_image(const struct key *service)
{
	json_t *build = json_object_get(service->result, "build");
	if (!build)
		return;

	const char *written = json_text(build, "context"), *file = json_text(build, "file");
	if (!strstr(written, "://")) {
		auto_free char *context = path_resolve(service->project->directory, written);
		auto_free char *path = format_text("%s/%s", context, file);
		json_object_set_new(build, "context", json_string(context));
		if (*file && *file != '/')
			json_object_set_new(build, "file", json_string(path));
	}

	auto_free char *tag = format_text("%s-%s", service->project->name, service->service);
	for (char *c = tag; *c; c++)
		*c = (char)tolower((unsigned char)*c);
	if (!json_object_get(service->run, "image"))
		json_object_set_new(service->run, "image", json_string(tag));
}
