/* Compose's ${VARIABLE} and its defaults. */
#pragma once

#include <jansson.h>

#define VARIABLE_MAX_TEXT (1U << 20)

/* `variables` is an object of strings, which vmctl's environment overrides. NULL if it is unset. */
const char *variable_value(const json_t *variables, const char *name);

/* `text` with its variables filled in, allocated; or NULL, reported as a problem of `where`. */
char *variables_expand(const json_t *variables, const char *text, const char *where);

/* Whether to warn, once for each, of the variables that are not set. Off at first. */
void variables_warn_of_unset(void);
