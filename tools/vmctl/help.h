/* The list of the commands, and their descriptions. */
#pragma once

#include "command.h"

extern const struct command *const commands[]; /* It ends with NULL. */
extern const struct option global_options[];

/* These give NULL if there is none. The second is the first of those whose first word is `word`. */
const struct command *find_command(const char *name);
const struct command *find_group(const char *word);
bool is_in_group(const struct command *command, const char *group);

/* Allocated. */
char *usage(const struct command *command);

/* These print, and return an exit status or FAILED. `group` may be NULL. */
int describe_command(const struct command *command);
int list_commands(const char *group);
int unknown_command(const char *name);
