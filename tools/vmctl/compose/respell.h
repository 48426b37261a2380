/* Gives one spelling to what a Compose file may write in several. */
#pragma once

#include <jansson.h>

/*
 * Lists of pairs become mappings, lone items lists, and short forms long ones. Paths become
 * absolute, from `directory`. What is malformed is left for its reader to name.
 */
void respell_document(json_t *document, const char *directory);
