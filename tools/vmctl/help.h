/* Describes the commands. */
#pragma once

#include "command.h"

/* Allocated. */
char *usage(const struct command *command);

/* These print, and return an exit status or FAILED. `group` may be NULL. */
int describe_command(const struct command *command);
int list_commands(const struct command *const *commands, const char *group);
int unknown_command(const char *name);
