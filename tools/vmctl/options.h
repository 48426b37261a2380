/* Command lines, parsed and described from one table of options. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Borrowed strings. `items` is NULL, or ends with NULL. */
struct list {
	const char **items;
	size_t count;
};

void list_add(struct list *list, const char *item);

/* A table ends with a NULL name. */
struct option {
	const char *name;
	char letter;
	const char *value_name; /* NULL for a flag. */
	const char *help;	/* NULL for another spelling, which help leaves out. */

	/* Exactly one is set: it says what the value is, and receives it. */
	bool *flag;
	const char **text;
	struct list *list;
	uint64_t *count;
	uint64_t *size;
	uint64_t *duration;

	bool zero_lifts; /* A count or a size may be 0, which gives VMFORK_DEFAULT_LIMIT. */
};

struct syntax {
	const char *command;		 /* As messages name it, such as "vmctl run". */
	const struct option *options[2]; /* Either may be NULL. */
	bool options_end_at_operand;
	bool *has_dashes; /* Unless NULL, is set if a "--" ends the options. */
};

/*
 * Takes the options out of `words`, which ends with NULL, and leaves the operands there. Returns
 * their number, or FAILED.
 */
int options_parse(const struct syntax *syntax, char **words);

/* By its letter, unless that is zero. NULL if there is none. */
const struct option *options_find(const struct syntax *syntax, char letter, const char *name);

void options_print_help(const struct option *options);
