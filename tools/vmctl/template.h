/* The part of Docker's --format that names fields: {{.name}}, {{.State.Status}}, {{json .ports}}.
 */
#pragma once

#include <jansson.h>

/* Prints a line for each of `vms`; after "table ", in columns. Returns 0 or FAILED. */
int template_print(const char *template, const json_t *vms);
