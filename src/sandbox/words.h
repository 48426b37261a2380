/* The words of a Dockerfile's instruction: its quotes, escapes and variables. */
#pragma once

#include "sandbox/service.h"

/* What they expand to comes out of *budget, in bytes. Returns an array of strings, or NULL. */
json_t *words_split(const char *text, const json_t *variables, size_t *budget, struct error *err);

/* The same as one string, with its blanks. */
json_t *words_expand(const char *text, const json_t *variables, size_t *budget, struct error *err);
