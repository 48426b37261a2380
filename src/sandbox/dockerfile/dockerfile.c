#include "sandbox/dockerfile/dockerfile.h"

#include "arch/host.h"
#include "base/text_file.h"
#include "sandbox/dockerfile/plan.h"
#include "wire/agent_protocol.h"

#define MAX_INSTRUCTIONS 1024
#define MAX_VARIABLES 1024
#define MAX_EXPANSION (16 * MIB)

static void plan_drop(struct plan *plan)
{
	json_decref(plan->from);
	json_decref(plan->globals);
	json_decref(plan->fixed);
	json_decref(plan->variables);
	json_decref(plan->shell);
	json_decref(plan->steps);
}

#define auto_plan __attribute__((cleanup(plan_drop)))

static int set_variable(struct plan *plan, json_t *variables, const char *word, size_t length,
			const char *value)
{
	if (length == 0)
		return refuse(plan, "a variable needs a name");
	if (value)
		json_object_setn_new(variables, word, length, json_string(value));
	if (json_object_size(variables) > MAX_VARIABLES)
		return refuse(plan, "it has over %d variables", MAX_VARIABLES);
	return 0;
}

static int do_from(struct plan *plan, const char *text)
{
	if (plan->from)
		return refuse(plan, "only one stage is supported: " CURE);
	auto_json json_t *words = words_split(plan, text);
	if (!words)
		return error_result(plan->err);

	size_t first = strcmp(json_text_at(words, 0), "--platform=linux/" IMAGE_ARCHITECTURE) == 0;
	size_t count = json_array_size(words) - first;
	const char *image = json_text_at(words, first);
	if (!image[0] || image[0] == '-' || strcmp(image, "scratch") == 0 ||
	    (count != 1 && (count != 3 || strcasecmp(json_text_at(words, first + 1), "AS") != 0)))
		return refuse(plan,
			      "write FROM IMAGE, with an image for linux/" IMAGE_ARCHITECTURE);
	plan->from = json_string(image);
	return 0;
}

static int do_arg(struct plan *plan, const char *text)
{
	const json_t *given = json_object_get(plan->spec, "build_args");
	auto_json json_t *words = words_split(plan, text);

	for (size_t i = 0; i < json_array_size(words); i++) {
		const char *word = json_text_at(words, i);
		size_t length = strcspn(word, "=");
		const char *value = json_string_value(json_object_getn(given, word, length));
		if (!value)
			value = word[length] ? word + length + 1
					     : json_string_value(json_object_getn(plan->globals,
										  word, length));
		if (plan->from && json_object_getn(plan->fixed, word, length))
			continue;
		if (set_variable(plan, plan->from ? plan->variables : plan->globals, word, length,
				 value) < 0)
			return error_result(plan->err);
	}
	return words ? 0 : error_result(plan->err);
}

static int set_env(struct plan *plan, const char *name, size_t length, const char *value)
{
	json_t *const everywhere[] = { plan->variables, plan->fixed,
				       json_object_get(plan->process, "env") };

	for (size_t i = 0; i < ARRAY_SIZE(everywhere); i++)
		if (set_variable(plan, everywhere[i], name, length, value) < 0)
			return error_result(plan->err);
	return 0;
}

/* KEY=VALUE..., or the older KEY VALUE. */
static int do_env(struct plan *plan, const char *text)
{
	size_t length = strcspn(text, "=" BLANKS);
	if (text[length] && text[length] != '=') {
		auto_json json_t *value =
			words_expand(plan, text + length + strspn(text + length, BLANKS));
		return value ? set_env(plan, text, length, json_string_value(value))
			     : error_result(plan->err);
	}

	auto_json json_t *words = words_split(plan, text);
	for (size_t i = 0; i < json_array_size(words); i++) {
		const char *word = json_text_at(words, i);
		length = strcspn(word, "=");
		if (!word[length])
			return refuse(plan, "write KEY=VALUE, not %.100s", word);
		if (set_env(plan, word, length, word + length + 1) < 0)
			return error_result(plan->err);
	}
	return words ? 0 : error_result(plan->err);
}

static int do_user(struct plan *plan, const char *text)
{
	return json_object_set_new(plan->process, "user", words_expand(plan, text)) < 0
		       ? error_result(plan->err)
		       : 0;
}

static int do_workdir(struct plan *plan, const char *text)
{
	auto_json json_t *given = words_expand(plan, text);
	if (!given)
		return error_result(plan->err);

	auto_free char *path =
		path_resolve(json_text(plan->process, "workdir"), json_string_value(given));
	json_object_set_new(plan->process, "workdir", json_string(path));
	return add_step(plan, json_pack("{ss sO*}", "path", path, "user",
					json_object_get(plan->process, "user")));
}

static int do_shell(struct plan *plan, const char *text)
{
	json_decref(plan->shell);
	plan->shell = parse_array(text);
	if (!plan->shell || json_array_size(plan->shell) > MAX_WORDS)
		return refuse(plan, "write SHELL [\"PROGRAM\", \"OPTION\"]");
	return 0;
}

/* A cache only saves time, so it can be done without. */
static int do_run(struct plan *plan, const char *text)
{
	while (starts_with(text, "--mount=type=cache,")) {
		text += strcspn(text, BLANKS);
		text += strspn(text, BLANKS);
	}
	if (starts_with(text, "--") || has_heredoc(text))
		return refuse(plan, "RUN's options and here-documents are not supported: " CURE);

	json_t *command = parse_array(text);
	if (!command) {
		command = json_copy(plan->shell);
		json_array_append_new(command, json_string(text));
	}
	json_t *step = json_pack("{so so}", "command", command, "env", json_copy(plan->variables));
	json_pick(step, plan->process, "workdir", "user");
	return add_step(plan, step);
}

static const struct {
	const char *name;
	int (*run)(struct plan *plan,
		   const char *text); /* NULL if it says nothing about a sandbox. */
} instructions[] = {
	{ "ARG", do_arg },   { "FROM", do_from },
	{ "ENV", do_env },   { "WORKDIR", do_workdir },
	{ "USER", do_user }, { "SHELL", do_shell },
	{ "RUN", do_run },   { "COPY", do_copy },
	{ "ADD", do_add },   { "CMD" },
	{ "ENTRYPOINT" },    { "EXPOSE" },
	{ "HEALTHCHECK" },   { "LABEL" },
	{ "MAINTAINER" },    { "ONBUILD" },
	{ "STOPSIGNAL" },    { "VOLUME" },
};

static int interpret(struct plan *plan, const char *text)
{
	size_t length = strcspn(text, BLANKS);
	const char *rest = text + length + strspn(text + length, BLANKS);

	for (size_t i = 0; i < ARRAY_SIZE(instructions); i++) {
		const char *name = instructions[i].name;
		if (strlen(name) != length || strncasecmp(name, text, length) != 0)
			continue;
		if (!plan->from && instructions[i].run != do_arg && instructions[i].run != do_from)
			return refuse(plan, "%s comes before FROM", name);
		if (!rest[0])
			return refuse(plan, "%s needs an argument", name);
		return instructions[i].run ? instructions[i].run(plan, rest) : 0;
	}
	return refuse(plan, "unknown instruction %.*s", (int)MIN(length, 100), text);
}

/* Joins the lines of one, without comments and blank lines. Returns its first line, or 0. */
static int next_instruction(char **rest, int *number, struct bytes *text)
{
	int first = 0;

	for (bool goes_on = true; goes_on && *rest;) {
		const char *line = strsep(rest, "\n"), *start = line + strspn(line, BLANKS);
		const char *end = strchr(line, '\0');
		++*number;
		if (!start[0] || start[0] == '#')
			continue;

		while (strchr(BLANKS, end[-1]))
			end--;
		goes_on = end[-1] == '\\';
		line = first ? line : start;
		bytes_add(text, line, (size_t)(end - goes_on - line));
		first = first ?: *number;
	}
	return first;
}

/* Returns the tidied text. */
static json_t *make_plan(struct plan *plan, const json_t *image_env)
{
	auto_free char *text = allocated(strdup(json_text(plan->spec, "dockerfile")));
	if (text_tidy(text, strlen(text), "Dockerfile", plan->err) < 0)
		return NULL;
	auto_json json_t *tidied = json_string(text);

	plan->fixed = json_pack("{ss}", "PATH", AGENT_USUAL_PATH);
	for (size_t i = 0; i < json_array_size(image_env); i++) {
		const char *item = json_text_at(image_env, i), *equals = strchrnul(item, '=');
		json_object_setn_new(plan->fixed, item, (size_t)(equals - item),
				     json_string(equals + (*equals == '=')));
	}
	plan->variables = json_copy(plan->fixed);
	plan->globals = json_object();
	plan->shell = json_pack("[ss]", "/bin/sh", "-c");
	plan->steps = json_array();
	plan->budget = MAX_EXPANSION;

	char *rest = text;
	for (int number = 0, count = 1;; count++) {
		auto_bytes struct bytes instruction = { 0 };
		if (!(plan->line = next_instruction(&rest, &number, &instruction)))
			break;
		if (count > MAX_INSTRUCTIONS)
			error_format(plan->err, EINVAL, "it has over %d instructions",
				     MAX_INSTRUCTIONS);
		if (count > MAX_INSTRUCTIONS || interpret(plan, instruction.data) < 0)
			return error_wrap_null(plan->err, "Dockerfile, line %d", plan->line);
	}
	if (!plan->from)
		return error_null(plan->err, EINVAL,
				  "the Dockerfile has no FROM: give its text, not its path");
	return take_ptr(tidied);
}

json_t *dockerfile_parse(const json_t *spec, struct error *err)
{
	auto_json json_t *process = json_pack("{s{}}", "env");
	auto_plan struct plan plan = { spec, true, .process = process, .err = err };
	json_t *text = make_plan(&plan, NULL);
	return text ? json_pack("{so sO}", "text", text, "from", plan.from) : NULL;
}

json_t *dockerfile_plan(const json_t *spec, const json_t *image_env, json_t *process,
			struct error *err)
{
	auto_plan struct plan plan = { spec, .process = process, .err = err };
	auto_json json_t *text = make_plan(&plan, image_env);
	return text ? take_ptr(plan.steps) : NULL;
}
