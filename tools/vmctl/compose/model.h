/* Compose files as one model, with what they include and extend. */
#pragma once

#include <jansson.h>

#define MAX_SERVICES 250

/*
 * Merges `files`, an array of paths, in order. Relative paths in them start at `directory`. Returns
 * NULL once a failure is reported.
 */
json_t *model_read(const json_t *files, const char *directory, const json_t *variables);
