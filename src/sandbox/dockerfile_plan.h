/* A Dockerfile while it is being read, and what its instructions share. */
#pragma once

#include "sandbox/bytes.h"
#include "sandbox/words.h"

#define BLANKS " \t"
#define MAX_WORDS 256
#define MAX_STEPS 20000
#define CURE "build it with `vmctl build`, and give the result as the image"

struct plan {
	const json_t *spec;
	bool only_parses; /* The image's variables are not known yet. */
	json_t *from;
	json_t *globals;   /* The ARGs before FROM. */
	json_t *fixed;	   /* The variables of the image and of ENV, which no ARG overrides. */
	json_t *variables; /* Those and the ARGs. */
	json_t *shell;
	json_t *process;
	json_t *steps;
	size_t budget;
	int line;
	struct error *err;
};

#define refuse(plan, ...) error_set((plan)->err, EINVAL, __VA_ARGS__)

static inline json_t *split(struct plan *plan, const char *text)
{
	return words_split(text, plan->from ? plan->variables : plan->globals, &plan->budget,
			   plan->err);
}

static inline json_t *expand(struct plan *plan, const char *text)
{
	return words_expand(text, plan->variables, &plan->budget, plan->err);
}

static inline const char *word_at(const json_t *words, size_t index)
{
	return json_string_value(json_array_get(words, index)) ?: "";
}

/* The form ["a", "b"], or NULL. */
static inline json_t *parse_array(const char *text)
{
	auto_json json_t *array = json_loads(text, 0, NULL);
	return json_array_size(array) > 0 && json_is_texts(array) ? take_ptr(array) : NULL;
}

/* Takes `step`. */
static inline int add_step(struct plan *plan, json_t *step)
{
	json_object_set_new(step, "line", json_integer(plan->line));
	json_array_append_new(plan->steps, step);
	if (json_array_size(plan->steps) > MAX_STEPS)
		return refuse(plan, "it has over %d steps, counting each file", MAX_STEPS);
	if (strlen(json_text(step, "path")) >= PATH_MAX)
		return refuse(plan, "a path is over the limit of %d bytes", PATH_MAX - 1);
	return 0;
}

/* A << that begins a word and is followed by a name, unlike a shift in $((1 << 2)). */
static inline bool has_heredoc(const char *text)
{
	for (const char *at = text; (at = strstr(at, "<<")); at += 2) {
		char next = at[2 + strspn(at + 2, "-\"'")];
		if ((at == text || strchr(BLANKS, at[-1])) && isalpha((unsigned char)next))
			return true;
	}
	return false;
}

/* dockerfile_copy.c */
int do_copy(struct plan *plan, const char *text);
int do_add(struct plan *plan, const char *text);
