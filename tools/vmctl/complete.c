/*
 * vmctl complete -- WORD...: prints what the last word could become, for the shells' completion.
 * Where it prints nothing they offer files.
 */
#include "base/util.h"
#include "client.h"
#include "command.h"

struct position {
	const struct command *group, *command;
	struct syntax syntax;
	const struct option *awaiting; /* The option that the next word is the value of. */
	int operands;
};

static const char *typed;

static void offer(const char *word, size_t length)
{
	auto_free char *copy = allocated(strndup(word, length));
	auto_free char *safe = printable(copy, NULL);
	if (starts_with(safe, typed))
		puts(safe);
}

/* A key press must not start a daemon, nor wait long for one. */
static void offer_from_daemon(const char *method, const char *params, const char *list)
{
	struct vmfork_open_options options = { sizeof(options), .dir = globals.store, 2000 };
	struct vmfork_store *store = NULL;
	auto_outcome struct outcome outcome = { 0 };
	if (vmfork_open(&options, &store, NULL) == 0)
		vmfork_call(store, method, params, &outcome.result, NULL);
	vmfork_close(store);

	auto_json json_t *result = outcome.result ? outcome_json(&outcome) : NULL;
	size_t i, n;
	const json_t *item, *name;
	json_array_foreach (json_object_get(result, list), i, item) {
		if (json_object_get(item, "name"))
			offer(json_text(item, "name"), SIZE_MAX);
		json_array_foreach (json_object_get(item, "names"), n, name)
			offer(json_string_value(name), SIZE_MAX);
	}
}

/* `kind` is as help shows it, such as "[VM...]" or "nat|none". */
static void offer_values(const char *kind)
{
	kind += *kind == '[';
	if (starts_with(kind, "VM") && kind[2] != ':')
		offer_from_daemon("vm.list", "{\"all\":true}", "vms");
	if (starts_with(kind, "SNAPSHOT") || starts_with(kind, "VM|SNAPSHOT"))
		offer_from_daemon("snapshot.list", NULL, "snapshots");
	else if (starts_with(kind, "IMAGE") || starts_with(kind, "REF"))
		offer_from_daemon("image.list", NULL, "images");
	while (*kind >= 'a' && *kind <= 'z') {
		size_t length = strcspn(kind, "|");
		offer(kind, length);
		kind += length + (kind[length] == '|');
	}
}

static void offer_operand(const struct command *command, int index)
{
	const char *kind = command->operands;
	for (; kind && index > 0 && strchr(kind, ' '); index--)
		kind = strchr(kind, ' ') + 1;
	if (kind && (index == 0 || strstr(kind, "...")))
		offer_values(kind);
}

static void offer_commands(const struct command *const *commands, const struct command *group)
{
	auto_free char *first =
		group ? allocated(strndup(group->name, strcspn(group->name, " "))) : NULL;
	for (const struct command *const *each = commands; *each; each++) {
		const char *name = (*each)->name;
		auto_free char *word = allocated(strndup(name, strcspn(name, " ")));
		if (group && is_in_group(*each, first))
			offer(name + strlen(first) + 1, SIZE_MAX);
		else if (!group && (*each)->summary &&
			 (!find_group(commands, word) || find_group(commands, word) == *each))
			offer(word, SIZE_MAX);
	}
}

static void offer_options(const struct syntax *syntax)
{
	for (size_t i = 0; i < ARRAY_SIZE(syntax->options); i++)
		for (const struct option *option = syntax->options[i]; option && option->name;
		     option++) {
			auto_free char *word = format_text("--%s", option->name);
			if (option->help)
				offer(word, SIZE_MAX);
		}
}

static void pass_command_word(const struct command *const *commands, struct position *at,
			      const char *word)
{
	const char *group = at->group ? at->group->name : "";
	auto_free char *name =
		format_text("%.*s%s", (int)strcspn(group, " ") + (at->group != NULL), group, word);
	at->command = find_command(commands, name);
	at->group = at->command ? at->group : find_group(commands, word);
	at->syntax.options[0] = at->command ? at->command->options
				: at->group ? at->group->group_options
					    : NULL;
}

static void pass(const struct command *const *commands, struct position *at, const char *word)
{
	const struct option *option = take_ptr(at->awaiting);
	if (option && option->text == &globals.store)
		globals.store = word;
	if (option)
		return;

	if (word[0] == '-' && word[1]) {
		option = options_find(
			&at->syntax, (char)(word[1] == '-' ? 0 : word[strlen(word) - 1]), word + 2);
		at->awaiting = option && !option->flag ? option : NULL;
	} else if (at->command) {
		at->operands++;
	} else {
		pass_command_word(commands, at, word);
	}
}

static int complete(const struct command *const *commands, char **words)
{
	struct position at = { .syntax.options[1] = global_options };
	for (; words[1]; words++)
		pass(commands, &at, *words);
	typed = *words;

	if (at.awaiting)
		offer_values(at.awaiting->value_name);
	else if (at.command && at.command->runs_guest_command && at.operands > 0)
		return 0;
	else if (typed[0] == '-')
		offer_options(&at.syntax);
	else if (at.command && strcmp(at.command->name, "help"))
		offer_operand(at.command, at.operands);
	else
		offer_commands(commands, at.group);
	return 0;
}

const struct command command_complete = {
	.name = "complete",
	.operands = "-- WORD...",
	.min_operands = 1,
	.max_operands = MANY,
	.run_on_table = complete,
};
