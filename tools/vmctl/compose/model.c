#include "model.h"

#include <libgen.h>

#include "base/util.h"
#include "dotenv.h"
#include "key.h"
#include "merge.h"
#include "path.h"
#include "respell.h"
#include "yaml_file.h"

#define MAX_DEPTH 32
#define MAX_READS 1024

struct scope {
	const char *directory;
	const json_t *variables;
	unsigned depth, *reads;
};

static char *directory_of(const char *path)
{
	auto_free char *copy = allocated(strdup(path));
	return realpath(dirname(copy), NULL) ?: allocated(strdup("/"));
}

static json_t *read_documents(const struct scope *scope, const char *path)
{
	if (scope->depth > MAX_DEPTH || ++*scope->reads > MAX_READS) {
		report("%s includes itself, or files are over the limit of %d deep or %d in all",
		       path, MAX_DEPTH, MAX_READS);
		return NULL;
	}
	auto_json json_t *documents = yaml_file_read(path, scope->variables);
	json_t *document;
	size_t i;

	json_array_foreach (documents, i, document) {
		if (!json_is_object(document) && !json_is_null(document)) {
			report("%s is not a Compose file: it should begin with `services:`", path);
			return NULL;
		}
		if (json_object_size(json_object_get(document, "services")) > MAX_SERVICES) {
			report("%s is over the limit of %d services", path, MAX_SERVICES);
			return NULL;
		}
		respell_document(document, scope->directory);
	}
	return take_ptr(documents);
}

/* Replaces the service `name` with itself laid over what it extends. */
static int extend(struct scope scope, json_t *services, const char *name)
{
	json_t *service = json_object_get(services, name),
	       *extends = json_object_get(service, "extends");
	const char *file = json_text(extends, "file"), *other = json_text(extends, "service");
	if (!extends)
		return 0;
	if (++scope.depth > MAX_DEPTH)
		return fail("services.%s extends itself, or over %d others", name, MAX_DEPTH);

	auto_free char *path = *file ? path_resolve(scope.directory, file) : NULL;
	auto_free char *directory = path ? directory_of(path) : NULL;
	scope.directory = directory ?: scope.directory;
	auto_json json_t *documents = path ? read_documents(&scope, path) : NULL;
	json_t *bases = path ? json_object_get(json_array_get(documents, 0), "services") : services;
	if (path && !documents)
		return FAILED;
	if (!json_is_object(json_object_get(bases, other)))
		return fail("services.%s.extends: %s has no service \"%s\"", name,
			    path ?: "the file", other);
	if (extend(scope, bases, other) < 0)
		return FAILED;

	json_t *whole = allocated(json_deep_copy(json_object_get(bases, other)));
	if (path && json_object_get(whole, "build"))
		json_object_update_missing_new(json_object_get(whole, "build"),
					       json_pack("{ss}", "context", directory));
	json_object_del(service, "extends");
	merge(whole, service);
	return json_object_set_new(services, name, whole);
}

static json_t *read_files(const struct scope *scope, const json_t *files);

static json_t *resolve_all(const json_t *paths, const char *directory)
{
	json_t *resolved = allocated(json_array());
	for (size_t i = 0; i < json_array_size(paths); i++) {
		auto_free char *path =
			path_resolve(directory, json_string_value(json_array_get(paths, i)) ?: "");
		json_array_append_new(resolved, json_string_nocheck(path));
	}
	return resolved;
}

/* The including project's variables go over the included one's. */
static json_t *included_variables(const struct scope *scope, const json_t *include,
				  const char *directory)
{
	auto_json json_t *files =
		resolve_all(json_object_get(include, "env_file"), scope->directory);
	auto_json json_t *variables = allocated(json_object());
	auto_free char *usual = path_resolve(directory, ".env");

	if (!json_array_size(files) && access(usual, F_OK) == 0)
		json_array_append_new(files, json_string_nocheck(usual));
	for (size_t i = 0; i < json_array_size(files); i++)
		if (dotenv_read(json_string_value(json_array_get(files, i)), scope->variables,
				variables) < 0)
			return NULL;
	json_object_update_new(variables, json_deep_copy(scope->variables));
	return take_ptr(variables);
}

static int include(const struct scope *scope, const json_t *item, json_t *included)
{
	auto_json json_t *files = resolve_all(json_object_get(item, "path"), scope->directory);
	if (!json_array_size(files))
		return fail("include: an item has no path");

	const char *given = json_text(item, "project_directory"), *name;
	auto_free char *directory =
		*given ? path_resolve(scope->directory, given)
		       : directory_of(json_string_value(json_array_get(files, 0)));
	auto_json json_t *variables = included_variables(scope, item, directory);
	struct scope inner = { directory, variables, scope->depth + 1, scope->reads };
	auto_json json_t *model = variables ? read_files(&inner, files) : NULL;
	json_t *value;

	json_object_foreach (json_object_get(model, "services"), name, value)
		json_object_update_missing_new(json_object_get(value, "build"),
					       json_pack("{ss}", "context", directory));
	for (const char *const *section =
		     FIELDS("services", "volumes", "networks", "secrets", "configs");
	     *section; section++)
		json_object_foreach (json_object_get(model, *section), name, value) {
			json_t *all = field_of(included, *section, json_object),
			       *old = json_object_get(all, name);
			if (old && !json_equal(old, value))
				return fail("include: two files define %s.%s, and differ", *section,
					    name);
			json_object_set(all, name, value);
		}
	return model ? 0 : FAILED;
}

static int add_document(const struct scope *scope, json_t *model, json_t *document)
{
	json_t *includes = json_object_get(document, "include"),
	       *services = json_object_get(document, "services"), *value;
	auto_json json_t *included = allocated(json_object());
	const char *name;
	size_t i;

	if (includes && !json_is_array(includes) && !json_is_null(includes))
		return fail("include must be a list, with \"- \" before each item");
	json_array_foreach (includes, i, value)
		if (include(scope, value, included) < 0)
			return FAILED;
	json_object_foreach (services, name, value)
		if (extend(*scope, services, name) < 0)
			return FAILED;
	json_object_del(document, "include");
	merge(model, included);
	merge(model, document);
	return 0;
}

static json_t *read_files(const struct scope *scope, const json_t *files)
{
	auto_json json_t *model = allocated(json_object());

	for (size_t i = 0; i < json_array_size(files); i++) {
		auto_json json_t *documents =
			read_documents(scope, json_string_value(json_array_get(files, i)));
		for (size_t n = 0; n == 0 || n < json_array_size(documents); n++)
			if (!documents ||
			    add_document(scope, model, json_array_get(documents, n)) < 0)
				return NULL;
	}
	merge_finish(model);
	return take_ptr(model);
}

json_t *model_read(const json_t *files, const char *directory, const json_t *variables)
{
	return read_files(&(struct scope){ directory, variables, 0, &(unsigned){ 0 } }, files);
}
