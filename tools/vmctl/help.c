#include "help.h"

#include "base/util.h"
#include "habits.h"
#include "output.h"

static int version(char **operands)
{
	(void)operands;
	auto_json json_t *json = json_pack("{ss}", "version", vmfork_version());
	if (globals.json)
		print_json(json);
	else
		printf("vmctl %s\n", vmfork_version());
	return 0;
}

const struct command command_version = {
	.name = "version",
	.summary = "Print the version",
	.run = version,
};

static void print_shared_options(const struct command *command)
{
	if (command && command->group_options) {
		puts("\nOptions before the subcommand:");
		options_print_help(command->group_options);
	}
	puts("\nGlobal options:");
	options_print_help(global_options);
}

char *usage(const struct command *command)
{
	return format_text("vmctl %s%s%s%s", command->name, command->options ? " [OPTIONS]" : "",
			   command->operands ? " " : "",
			   command->operands ? command->operands : "");
}

int describe_command(const struct command *command)
{
	auto_free char *line = usage(command);
	printf("Usage: %s\n", line);
	if (command->summary)
		printf("\n%s.\n", command->summary);
	if (command->options) {
		puts("\nOptions:");
		options_print_help(command->options);
	}
	print_shared_options(command);
	return 0;
}

int list_commands(const struct command *const *commands, const char *group)
{
	puts("Usage: vmctl COMMAND [OPTIONS] [ARGUMENTS]\n\nCommands:");
	for (size_t i = 0; commands[i]; i++)
		if (commands[i]->summary && (!group || is_in_group(commands[i], group)))
			printf("  %-16s %s\n", commands[i]->name, commands[i]->summary);
	print_shared_options(group ? find_group(commands, group) : NULL);
	return 0;
}

int unknown_command(const char *name)
{
	return fail("unknown command \"%s\": %s", name,
		    advice_for_command(name) ?: "see `vmctl help`");
}

static json_t *options_to_json(const struct option *options)
{
	json_t *list = allocated(json_array());
	for (const struct option *option = options; option && option->name; option++)
		if (option->help)
			json_array_append_new(
				list, json_pack("{ss ss# ss? ss}", "name", option->name, "letter",
						&option->letter, option->letter != 0, "value",
						option->value_name, "help", option->help));
	return list;
}

/* The manual page is made from this. */
static int describe_all_in_json(const struct command *const *commands)
{
	auto_json json_t *all = allocated(
		json_pack("{so s[]}", "options", options_to_json(global_options), "commands"));
	for (const struct command *const *each = commands; *each; each++) {
		auto_free char *line = usage(*each);
		if ((*each)->summary)
			json_array_append_new(
				json_object_get(all, "commands"),
				json_pack("{ss ss ss so so}", "name", (*each)->name, "usage", line,
					  "summary", (*each)->summary, "options",
					  options_to_json((*each)->options), "group_options",
					  options_to_json((*each)->group_options)));
	}
	print_json(all);
	return 0;
}

static int help(const struct command *const *commands, char **operands)
{
	if (globals.json && !operands[0])
		return describe_all_in_json(commands);
	if (!operands[0] || (!operands[1] && find_group(commands, operands[0])))
		return list_commands(commands, operands[0]);
	auto_free char *name = format_text("%s%s%s", operands[0], operands[1] ? " " : "",
					   operands[1] ? operands[1] : "");
	const struct command *command = find_command(commands, name);
	return command ? describe_command(command) : unknown_command(name);
}

const struct command command_help = {
	.name = "help",
	.operands = "[COMMAND]",
	.summary = "Describe a command",
	.max_operands = 2,
	.run_on_table = help,
};
