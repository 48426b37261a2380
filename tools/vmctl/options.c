/*
 * Not getopt_long(): it accepts any unique abbreviation, so that every new option would break some
 * script, and it knows neither Docker's --flag=false nor its -e=VALUE.
 */
#include "options.h"

#include <string.h>
#include <vmfork.h>

#include "base/units.h"
#include "base/util.h"
#include "habits.h"
#include "output.h"

void list_add(struct list *list, const char *item)
{
	/* Doubles when full, which is when the count is one less than a power of two. */
	if ((list->count & (list->count + 1)) == 0)
		list->items =
			allocated(reallocarray(list->items, 2 * (list->count + 1), sizeof(item)));
	list->items[list->count++] = item;
	list->items[list->count] = NULL;
}

const struct option *options_find(const struct syntax *syntax, char letter, const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(syntax->options); i++)
		for (const struct option *option = syntax->options[i]; option && option->name;
		     option++)
			if (letter ? option->letter == letter : !strcmp(option->name, name))
				return option;
	return NULL;
}

static const char *parse_flag(const char *value, bool *flag)
{
	if (!value || !strcasecmp(value, "true") || !strcmp(value, "1"))
		*flag = true;
	else if (!strcasecmp(value, "false") || !strcmp(value, "0"))
		*flag = false;
	else
		return "is neither true nor false";
	return NULL;
}

/* Without a `value` from its own word, an option that needs one takes the next. */
static int apply(const struct option *option, const char *value, char ***next)
{
	if (!option->flag && !value) {
		if (!**next)
			return fail("--%s needs a value: --%s %s", option->name, option->name,
				    option->value_name);
		value = *(*next)++;
	}

	const char *problem = NULL;
	if (option->flag)
		problem = parse_flag(value, option->flag);
	else if (option->text)
		*option->text = value;
	else if (option->list)
		list_add(option->list, value);
	else if (option->zero_lifts && strcmp(value, "0") == 0)
		*(option->count ?: option->size) = VMFORK_DEFAULT_LIMIT;
	else if (option->count)
		problem = parse_count(value, option->count);
	else if (option->size)
		problem = parse_size(value, option->size);
	else
		problem = parse_duration(value, option->duration);
	return problem ? fail("--%s: \"%s\" %s", option->name, value, problem) : 0;
}

/* `word` is the run of letters that it is in, or "". */
static int refuse(const struct syntax *syntax, const char *dashes, const char *name,
		  const char *word)
{
	auto_free char *option = format_text("%s%s", dashes, name);
	const char *advice = advice_for_option(syntax->command, option);
	if (advice)
		return fail("unknown option %s: %s", option, advice);
	return fail("unknown option %s%s%s: see `%s --help`", option, *word ? " in -" : "", word,
		    syntax->command);
}

static int parse_long(const struct syntax *syntax, const char *word, char ***next)
{
	size_t length = strcspn(word, "=");
	auto_free char *name = allocated(strndup(word, length));
	const struct option *option = options_find(syntax, 0, name);
	if (!option)
		return refuse(syntax, "--", name, "");
	return apply(option, word[length] ? word + length + 1 : NULL, next);
}

static int parse_letters(const struct syntax *syntax, const char *word, char ***next)
{
	for (const char *at = word; *at; at++) {
		const struct option *option = options_find(syntax, *at, NULL);
		if (!option)
			return refuse(syntax, "-", (char[]){ *at, 0 }, word[1] ? word : "");
		if (at[1] == '=')
			return apply(option, at + 2, next);
		if (!option->flag)
			return apply(option, at[1] ? at + 1 : NULL, next);
		*option->flag = true;
	}
	return 0;
}

int options_parse(const struct syntax *syntax, char **words)
{
	int operands = 0;
	bool ended = false;
	for (char **next = words; *next;) {
		char *word = *next++;
		if (ended || word[0] != '-' || !word[1]) {
			words[operands++] = word;
			ended |= syntax->options_end_at_operand;
		} else if (!strcmp(word, "--")) {
			ended = true;
			if (syntax->has_dashes)
				*syntax->has_dashes = true;
		} else if ((word[1] == '-' ? parse_long(syntax, word + 2, &next)
					   : parse_letters(syntax, word + 1, &next)) < 0) {
			return FAILED;
		}
	}
	words[operands] = NULL;
	return operands;
}

void options_print_help(const struct option *options)
{
	for (const struct option *option = options; option->name; option++) {
		if (!option->help)
			continue;
		char letter[] = { '-', option->letter, ',', '\0' };
		auto_free char *spelling =
			format_text("%3s --%s %s", option->letter ? letter : "", option->name,
				    option->flag ? "" : option->value_name);
		printf("  %-27s %s\n", spelling, option->help);
	}
}
