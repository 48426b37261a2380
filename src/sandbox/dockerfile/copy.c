/* COPY and ADD: which files of the context go where. */
#include <fnmatch.h>

#include "sandbox/dockerfile/plan.h"

static const char *without_lead(const char *path)
{
	while (path[0] == '/' || starts_with(path, "./") || strcmp(path, ".") == 0)
		path++;
	return path;
}

/* A file's name below the destination: its path from a directory that matches, or its own name. */
static const char *match_source(const char *pattern, const char *path, bool *is_directory)
{
	*is_directory = true;
	if (!pattern[0])
		return path;
	if (fnmatch(pattern, path, FNM_PATHNAME) == 0) {
		*is_directory = false;
		return basename(path);
	}
	if (fnmatch(pattern, path, FNM_PATHNAME | FNM_LEADING_DIR) != 0)
		return NULL;
	for (const char *slash = pattern; slash && path; slash = strchr(slash + 1, '/'))
		path = strchr(path + 1, '/');
	return path ? path + 1 : NULL;
}

static int copy_source(struct plan *plan, const char *source, const char *target, bool is_alone,
		       json_t *options)
{
	char pattern[PATH_MAX];
	copy_text(pattern, without_lead(source));
	for (size_t end = strlen(pattern);
	     end > 0 && (pattern[end - 1] == '/' || (end > 1 && !strcmp(pattern + end - 2, "/.")));)
		pattern[--end] = '\0';

	const char *name = basename(target);
	bool may_rename = is_alone && name[0] && strcmp(name, ".") && strcmp(name, ".."),
	     found = false;
	json_t *entry;
	size_t i;
	json_array_foreach (json_object_get(plan->spec, "context"), i, entry) {
		if (plan->budget-- == 0)
			return refuse(plan, "it has too many sources for so large a context");
		bool is_directory;
		const char *below = match_source(pattern, without_lead(json_text(entry, "path")),
						 &is_directory);
		if (!below)
			continue;

		auto_free char *inside = path_resolve(target, below);
		json_t *step = json_pack("{sO ss ss}", "file", entry, "inside", inside, "path",
					 may_rename && !is_directory ? target : inside);
		json_object_update(step, options);
		if (add_step(plan, step) < 0)
			return error_result(plan->err);
		found = true;
	}
	/* As in Docker, a wildcard may match nothing. */
	if (!found && !strpbrk(pattern, "*?[") && pattern[0])
		return refuse(plan, "%.200s is not in the context", source);
	return 0;
}

static int take_copy_option(struct plan *plan, const char **text, json_t *options)
{
	auto_free char *raw = allocated(strndup(*text, strcspn(*text, BLANKS)));
	auto_json json_t *expanded = words_expand(plan, raw);
	if (!expanded)
		return error_result(plan->err);
	*text += strlen(raw);
	*text += strspn(*text, BLANKS);

	const char *option = json_string_value(expanded), *value = strchrnul(option, '=');
	value += *value == '=';
	if (starts_with(option, "--chown=") && value[0])
		return json_object_set_new(options, "user", json_string(value));
	if (starts_with(option, "--chmod=") && !value[strspn(value, "01234567")])
		return json_object_set_new(
			options, "mode",
			json_integer((json_int_t)(strtoul(value, NULL, 8) & 0777)));
	if (strcmp(option, "--link") == 0)
		return 0;
	return refuse(plan, "%.100s is not supported: " CURE, option);
}

static json_t *copy_operands(struct plan *plan, const char *text)
{
	auto_json json_t *words = parse_array(text);
	for (size_t i = 0; i < json_array_size(words); i++)
		if (json_array_set_new(words, i, words_expand(plan, json_text_at(words, i))) < 0)
			return NULL;
	return take_ptr(words) ?: words_split(plan, text);
}

int do_copy(struct plan *plan, const char *text)
{
	auto_json json_t *options = json_object();
	while (starts_with(text, "--"))
		if (take_copy_option(plan, &text, options) < 0)
			return error_result(plan->err);
	if (has_heredoc(text))
		return refuse(plan, "here-documents are not supported: " CURE);
	if (plan->only_parses && strchr(text, '$'))
		return 0;

	auto_json json_t *words = copy_operands(plan, text);
	size_t count = json_array_size(words);
	if (!words)
		return error_result(plan->err);
	if (count < 2 || count > MAX_WORDS)
		return refuse(plan, "write SOURCE... DESTINATION, with under %d sources",
			      MAX_WORDS);

	auto_free char *target =
		path_resolve(json_text(plan->process, "workdir"), json_text_at(words, count - 1));
	for (size_t i = 0; i + 1 < count; i++)
		if (copy_source(plan, json_text_at(words, i), target, count == 2, options) < 0)
			return error_result(plan->err);
	return 0;
}

int do_add(struct plan *plan, const char *text)
{
	static const char *const special[] = { "://", "git@", ".tar", ".tgz", ".txz", ".tbz" };
	for (size_t i = 0; i < ARRAY_SIZE(special); i++)
		if (strstr(text, special[i]))
			return refuse(plan,
				      "ADD neither fetches nor unpacks here: use COPY and RUN");
	return do_copy(plan, text);
}
