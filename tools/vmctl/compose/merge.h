/* Lays one Compose file over another. */
#pragma once

#include <jansson.h>

/*
 * First respells what `document` may write in two ways: the lists of `environment`, `labels`,
 * `args`, `depends_on` and `networks` become mappings, and `build` and `env_file` take their long
 * forms. What is malformed is left for its reader to name.
 */
void merge_document(json_t *model, json_t *document);
