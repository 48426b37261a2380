#include "project.h"

#include <ctype.h>
#include <libgen.h>

#include "base/util.h"
#include "dotenv.h"
#include "model.h"
#include "output.h"
#include "path.h"
#include "service.h"
#include "variables.h"

static struct list given_files, env_files, profiles;
static const char *given_name;

const struct option project_options[] = {
	{ "file", 'f', "FILE", "A Compose file; each goes over the last", .list = &given_files },
	{ "project-name", 'p', "NAME", "The stack's name (the directory's)", .text = &given_name },
	{ "env-file", 0, "FILE", "Variables for the Compose files (.env)", .list = &env_files },
	{ "profile", 0, "NAME", "Include this profile's services", .list = &profiles },
	{ 0 },
};

void project_free(struct project *project)
{
	free(project->name);
	free(project->origin);
	free(project->directory);
	json_decref(project->variables);
	json_decref(project->model);
	json_decref(project->enabled);
	json_decref(project->services);
}

/* compose.yaml, or one of its other names, with `infix` before the extension. */
static char *find_file(const char *directory, const char *infix)
{
	for (int i = 0; i < 4; i++) {
		auto_free char *path =
			format_text("%s/%scompose%s.%s", directory, i & 2 ? "docker-" : "", infix,
				    i & 1 ? "yml" : "yaml");
		if (access(path, F_OK) == 0)
			return take_ptr(path);
	}
	return NULL;
}

static int find_directory(struct project *project)
{
	auto_free char *first = allocated(strdup(given_files.count ? given_files.items[0] : "."));
	project->directory = realpath(dirname(first), NULL);
	if (!project->directory)
		return fail("%s: %s", first, strerror(errno));

	while (!given_files.count) {
		auto_free char *file = find_file(project->directory, "");
		char *slash = strrchr(project->directory, '/');
		if (file)
			break;
		if (!slash)
			return fail("there is no compose.yaml here or above: name a file with -f");
		*slash = '\0';
	}
	return 0;
}

static int read_variables(struct project *project)
{
	auto_free char *path = path_resolve(project->directory, ".env");
	project->variables = allocated(json_object());
	if (!env_files.count && access(path, F_OK) == 0)
		return dotenv_read(path, NULL, project->variables);

	for (size_t i = 0; i < env_files.count; i++)
		if (dotenv_read(env_files.items[i], NULL, project->variables) < 0)
			return FAILED;
	return 0;
}

static int read_files(struct project *project)
{
	auto_json json_t *files = allocated(json_array());
	auto_free char *file = given_files.count ? NULL : find_file(project->directory, "");
	auto_free char *override = file ? find_file(project->directory, ".override") : NULL;

	for (size_t i = 0; i < given_files.count; i++)
		json_array_append_new(files, json_string_nocheck(given_files.items[i]));
	json_array_append_new(files, json_string_nocheck(file));
	json_array_append_new(files, json_string_nocheck(override));
	project->model = model_read(files, project->directory, project->variables);
	return project->model ? 0 : FAILED;
}

/* What Docker makes of a directory's name. */
static char *name_from(const char *directory)
{
	char *name = allocated(calloc(1, strlen(directory) + 1)), *end = name;
	for (const char *c = strrchr(directory, '/'); c && *c; c++)
		if (isalnum((unsigned char)*c) || (end > name && strchr("_-", *c)))
			*end++ = (char)tolower((unsigned char)*c);
	return name;
}

static const char *name_outside_files(const struct project *project)
{
	const char *name = given_name ? given_name
				      : variable_value(project->variables, "COMPOSE_PROJECT_NAME");
	return name && *name ? name : NULL;
}

static int read_project(struct project *project)
{
	if (find_directory(project) < 0 || read_variables(project) < 0)
		return FAILED;

	/* The files may use the variable, and may then set the name for themselves. */
	const char *name = name_outside_files(project);
	bool is_final = name;
	project->name = name ? allocated(strdup(name)) : name_from(project->directory);
	json_object_set_new(project->variables, "COMPOSE_PROJECT_NAME", json_string(project->name));
	if (read_files(project) < 0)
		return FAILED;

	name = json_text(project->model, "name");
	if (!is_final && *name) {
		free(project->name);
		project->name = allocated(strdup(name));
	}
	return 0;
}

static int check_name(const struct project *project)
{
	if (!service_name_is_valid(project->name))
		return fail("\"%s\" cannot name a project: give -p a name of letters, digits, _, . "
			    "and -",
			    project->name);
	return 0;
}

int project_identify(struct project *project)
{
	const char *name = name_outside_files(project);
	if (name)
		project->name = allocated(strdup(name));
	return !name && read_project(project) < 0 ? FAILED : check_name(project);
}

static bool is_among(const char *name, const char *names)
{
	auto_free char *all = format_text(",%s,", names ? names : ""),
		       *one = format_text(",%s,", name);
	return strstr(all, one) || strstr(all, ",*,");
}

static bool is_enabled(const struct project *project, const json_t *service)
{
	const json_t *own = json_object_get(service, "profiles");
	for (size_t i = 0; i < json_array_size(own); i++) {
		const char *name = json_string_value(json_array_get(own, i));
		if (!name || is_among(name, variable_value(project->variables, "COMPOSE_PROFILES")))
			return true;
		for (size_t given = 0; given < profiles.count; given++)
			if (is_among(name, profiles.items[given]))
				return true;
	}
	return json_array_size(own) == 0;
}

/* `begun` has the services that wait for this one. */
static int add_service(struct project *project, const char *name, json_t *begun)
{
	const json_t *written = json_object_get(project->model, "services");
	if (json_object_get(project->services, name))
		return 0;
	if (!json_object_get(written, name))
		return fail("no such service: %s", name);
	if (json_object_get(begun, name))
		return fail("services.%s depends on itself, by way of depends_on", name);
	json_object_set_new(begun, name, json_true());

	auto_json json_t *service = service_read(project, name, json_object_get(written, name));
	const char *other;
	const json_t *condition;
	json_object_foreach (json_object_get(service, "depends_on"), other, condition)
		if (!project->has_no_dependencies && add_service(project, other, begun) < 0)
			return FAILED;
	return json_object_set(project->services, name, service);
}

/* Only the default driver is supported. Labels say nothing that could have an effect. */
static void warn_of_settings(const struct project *project, const char *section, const char *driver,
			     const char *known)
{
	const char *name, *key;
	json_t *settings, *value;
	json_object_foreach (json_object_get(project->model, section), name, settings)
		json_object_foreach (settings, key, value)
			if (!is_among(key, known) && !is_among(key, "name,labels") &&
			    !starts_with(key, "x-") &&
			    (strcmp(key, "driver") || strcmp(json_text(settings, key), driver)))
				warn_unsupported("%s.%s.%s", section, name, key);
}

static int check_top_level(const struct project *project)
{
	const char *key;
	json_t *value;
	json_object_foreach (project->model, key, value)
		if (!is_among(key, "services,volumes,networks,secrets,configs,name,version") &&
		    !starts_with(key, "x-"))
			warn_unsupported("%s", key);
	warn_of_settings(project, "volumes", "local", "external,driver_opts");
	warn_of_settings(project, "networks", "bridge", "internal,attachable,ipam");
	warn_of_settings(project, "secrets", "", "file,environment,external");
	warn_of_settings(project, "configs", "", "file,environment,content,external");

	size_t count = json_object_size(json_object_get(project->model, "services"));
	if (count == 0)
		return fail(
			"the Compose file has no services: put them under `services:`, by name");
	if (count > MAX_SERVICES)
		return fail("the Compose file is over the limit of %d services", MAX_SERVICES);
	return 0;
}

int project_load(struct project *project, char **names)
{
	variables_warn_of_unset();
	if (read_project(project) < 0 || check_name(project) < 0 || check_top_level(project) < 0)
		return FAILED;

	const char *name;
	json_t *service;
	project->enabled = allocated(json_object());
	json_object_foreach (json_object_get(project->model, "services"), name, service)
		if (is_enabled(project, service))
			json_object_set(project->enabled, name, service);

	auto_json json_t *begun = allocated(json_object());
	project->services = allocated(json_object());
	for (char **given = names; *given; given++)
		if (add_service(project, *given, begun) < 0)
			return FAILED;
	json_object_foreach (*names ? NULL : project->enabled, name, service)
		if (add_service(project, name, begun) < 0)
			return FAILED;
	return 0;
}
