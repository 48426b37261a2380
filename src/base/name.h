/* Checks the names that users choose, and generates random ones. */
#pragma once

#include <ctype.h>

#include "base/util.h"

#define NAME_SIZE 64

static inline bool name_is_valid(const char *name)
{
	for (const char *c = name; *c; c++)
		if (!isalnum((unsigned char)*c) && (c == name || !strchr("_.-", *c)))
			return false;
	return name[0] && strlen(name) < NAME_SIZE;
}

/* Fills `text` with `size` - 1 random hex digits and a NUL. */
static inline void random_hex(char *text, size_t size)
{
	arc4random_buf(text, size - 1);
	for (size_t i = 0; i < size - 1; i++)
		text[i] = "0123456789abcdef"[text[i] & 0xf];
	text[size - 1] = '\0';
}
