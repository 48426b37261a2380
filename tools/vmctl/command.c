#include "command.h"

#include <string.h>

struct globals globals;

const struct option global_options[] = {
	{ "store", 0, "DIR", "The store, instead of $VMFORK_STORE or the default",
	  .text = &globals.store },
	{ "json", 0, NULL, "Print JSON", .flag = &globals.json },
	{ "require-reflink", 0, NULL, "Fail rather than copy a VM's memory and disk",
	  .flag = &globals.require_reflink },
	{ "help", 'h', NULL, "Describe the command", .flag = &globals.help },
	{ 0 },
};

const struct command *find_command(const struct command *const *commands, const char *name)
{
	for (size_t i = 0; commands[i]; i++)
		if (!strcmp(commands[i]->name, name))
			return commands[i];
	return NULL;
}

bool is_in_group(const struct command *command, const char *group)
{
	size_t length = strlen(group);
	return !strncmp(command->name, group, length) && command->name[length] == ' ';
}

const struct command *find_group(const struct command *const *commands, const char *word)
{
	for (size_t i = 0; commands[i]; i++)
		if (is_in_group(commands[i], word))
			return commands[i];
	return NULL;
}
