/* Reads YAML as JSON. Every scalar but null stays the text that was written, so 1.10 is not 1.1. */
#pragma once

#include <jansson.h>

/*
 * In a mapping, this key lists the keys whose values had the tag !reset or !override. With !reset
 * the value itself is left out.
 */
#define YAML_REPLACED_KEYS "\n!"

/*
 * An array of the file's documents, with aliases and merge keys resolved, and `variables` filled
 * in. Returns NULL once a failure is reported.
 */
json_t *yaml_file_read(const char *path, const json_t *variables);
