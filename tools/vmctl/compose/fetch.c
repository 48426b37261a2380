#include "fetch.h"

#include "base/util.h"
#include "client.h"
#include "command.h"
#include "env.h"
#include "images.h"
#include "pull.h"

static struct image_options asked = { .always_build = true, .pull = "always" };

static const char *text_or_null(const json_t *object, const char *field)
{
	return json_string_value(json_object_get(object, field));
}

static json_t *build_image(const char *tag, const json_t *settings, bool no_cache)
{
	auto_env struct list arguments = { 0 };
	const char *name;
	const json_t *value;
	json_object_foreach (json_object_get(settings, "arguments"), name, value)
		list_add(&arguments, format_text("%s=%s", name, json_string_value(value)));
	return image_build(&(struct build){
		tag, json_text(settings, "context"), text_or_null(settings, "file"),
		text_or_null(settings, "target"), arguments, no_cache });
}

static bool have_image(const char *name)
{
	auto_json json_t *params = allocated(json_pack("{ss ss}", "image", name, "pull", "never"));
	auto_free char *text = allocated(json_dumps(params, JSON_COMPACT));
	return vmfork_call(client_open(VMFORK_OPEN_START_DAEMON), "image.pull", text, NULL, NULL) ==
	       0;
}

static int get_image(const char *name, json_t *service, const struct image_options *options)
{
	const char *reference = json_text(json_object_get(service, "run"), "image");
	const char *policy = options->pull ?: json_text(service, "pull");
	const json_t *build = json_object_get(service, "build");
	bool is_to_build = !strcmp(policy, "build");

	auto_json json_t *image = NULL;
	if (build && (options->always_build || is_to_build || !have_image(reference))) {
		report("%s: building %s", name, reference);
		image = build_image(reference, build, options->no_cache);
	} else {
		image = pull_image(
			&(struct pull){ reference, build || is_to_build ? "never" : policy });
	}
	return json_object_set(service, "image_id", json_object_get(image, "id"));
}

int project_get_images(const struct project *project, const struct image_options *options)
{
	const char *name;
	json_t *service;

	if (!client_open(VMFORK_OPEN_START_DAEMON))
		return FAILED;
	json_object_foreach (project->services, name, service)
		if (get_image(name, service, options) < 0)
			return FAILED;
	return 0;
}

static int get_some(char **names, bool those_built)
{
	auto_project struct project project = { .has_no_dependencies = true };
	const char *name;
	json_t *service;
	void *next;

	if (project_load(&project, names) < 0)
		return FAILED;
	json_object_foreach_safe (project.services, next, name, service)
		if (those_built != (json_object_get(service, "build") != NULL))
			json_object_del(project.services, name);
	return project_get_images(&project, &asked);
}

static int build(char **names)
{
	return get_some(names, true);
}

static int pull(char **names)
{
	return get_some(names, false);
}

static const struct option build_options[] = {
	{ "no-cache", 0, NULL, "Run every step again", .flag = &asked.no_cache },
	{ 0 },
};

const struct command command_compose_build = {
	.name = "compose build",
	.operands = "[SERVICE...]",
	.summary = "Build the services' images",
	.max_operands = MANY,
	.options = build_options,
	.group_options = project_options,
	.run = build,
};

const struct command command_compose_pull = {
	.name = "compose pull",
	.operands = "[SERVICE...]",
	.summary = "Pull the images of the services that are not built",
	.max_operands = MANY,
	.group_options = project_options,
	.run = pull,
};
