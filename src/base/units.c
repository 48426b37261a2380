#include "base/units.h"

#include <ctype.h>
#include <string.h>

#include "base/util.h"

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define TOO_LARGE "is too large"

/* Fixed point, in billionths: exact where floating point is not, and too wide to overflow. */
typedef unsigned __int128 fixed_t;
#define ONE 1000000000U
#define LIMIT ((fixed_t)INT64_MAX * ONE)

/* Reads digits with an optional fraction. A number past LIMIT stays past it. */
static bool take_number(const char **text, fixed_t *number)
{
	const char *at = *text;
	fixed_t value = 0;
	for (; isdigit((unsigned char)*at); at++)
		value = MIN(value * 10 + (fixed_t)(*at - '0') * ONE, LIMIT + 1);
	if (*at == '.' && isdigit((unsigned char)at[1]))
		for (unsigned place = ONE / 10; isdigit((unsigned char)*++at); place /= 10)
			value += (fixed_t)(*at - '0') * place;

	bool found = at != *text;
	*text = at + strspn(at, " ");
	*number = value;
	return found;
}

/* The power of two that a unit such as "m", "MB" or "MiB" stands for, or -1. */
static int size_shift(const char *unit)
{
	static const char prefixes[] = "kmgtp";
	if (!*unit || !strcasecmp(unit, "b"))
		return 0;
	const char *prefix = strchr(prefixes, tolower((unsigned char)*unit++));
	if (!prefix ||
	    (*unit && strcasecmp(unit, "b") && strcasecmp(unit, "i") && strcasecmp(unit, "ib")))
		return -1;
	return 10 * (int)(prefix - prefixes + 1);
}

const char *parse_size(const char *text, uint64_t *bytes)
{
	fixed_t number;
	int shift = take_number(&text, &number) ? size_shift(text) : -1;
	if (shift < 0)
		return "is not a size: write it like 512M or 1.5G";
	if (number > LIMIT >> shift)
		return TOO_LARGE;
	if (shift == 0 && number % ONE)
		return "is a fraction of a byte: add a unit, as in 1.5G";
	if (number << shift < ONE)
		return "is too small";
	*bytes = (uint64_t)((number << shift) / ONE);
	return NULL;
}

/* Reads a unit and returns its milliseconds, or 0. */
static uint64_t take_time_unit(const char **text)
{
	static const struct {
		const char *name;
		uint64_t milliseconds;
	} units[] = {
		{ "ms", 1 },	  { "s", 1000 },    { "sec", 1000 },   { "m", 60000 },
		{ "min", 60000 }, { "h", 3600000 }, { "d", 86400000 },
	};
	const char *name = *text;
	size_t length = strspn(name, LETTERS);
	*text = name + length + strspn(name + length, " ");
	for (size_t i = 0; i < ARRAY_SIZE(units); i++)
		if (strlen(units[i].name) == length && !strncasecmp(name, units[i].name, length))
			return units[i].milliseconds;
	return 0;
}

const char *parse_duration(const char *text, uint64_t *milliseconds)
{
	fixed_t total = 0;
	bool first = true;
	do {
		fixed_t number;
		uint64_t unit = 0;
		if (take_number(&text, &number))
			unit = first && !*text ? 1000 : take_time_unit(&text);
		if (!unit)
			return "is not a duration: write it like 500ms, 30s or 1h30m";
		total += number * unit;
		if (total > LIMIT)
			return TOO_LARGE;
		first = false;
	} while (*text);
	*milliseconds = (uint64_t)DIV_ROUND_UP(total, ONE);
	return NULL;
}

const char *parse_count(const char *text, uint64_t *count)
{
	uint64_t value = text[strspn(text, DIGITS)] ? 0 : strtoull(text, NULL, 10);
	if (value == 0)
		return "is not a whole number from 1 up";
	if (value > INT32_MAX)
		return TOO_LARGE;
	*count = value;
	return NULL;
}

struct size_text format_size(uint64_t bytes)
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
	size_t unit = 0;
	double value = (double)bytes;
	for (; value >= 1024; unit++)
		value /= 1024;

	struct size_text size;
	(void)snprintf(size.text, sizeof(size.text), "%.4g%s", value, units[unit]);
	return size;
}
