/* The state of a Dockerfile that is being read. Only the files of this folder include it. */
#pragma once

#include "sandbox/util/bytes.h"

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
	json_t *variables; /* `fixed`, and the ARGs after FROM. */
	json_t *shell;
	json_t *process;
	json_t *steps;
	size_t budget;	/* How many more bytes its variables may expand to. */
	const char *at; /* Where words.c is reading. */
	unsigned depth; /* How deeply ${NAME:-WORD} is nested there. */
	int line;
	struct error *err;
};

#define refuse(plan, ...) error_set((plan)->err, EINVAL, __VA_ARGS__)

/*
 * words.c. These resolve quotes, escapes and variables, and return NULL if they fail. The first
 * returns an array of words, and the second one string, with its blanks.
 */
json_t *words_split(struct plan *plan, const char *text);
json_t *words_expand(struct plan *plan, const char *text);

/* Parses the JSON form of an instruction, ["a", "b"]. Returns NULL for any other text. */
static inline json_t *parse_array(const char *text)
{
	auto_json json_t *array = json_loads(text, 0, NULL);
	return json_array_size(array) > 0 && json_is_texts(array) ? take_ptr(array) : NULL;
}

/* Takes the reference to `step`. */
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

/* copy.c */
int do_copy(struct plan *plan, const char *text);
int do_add(struct plan *plan, const char *text);
