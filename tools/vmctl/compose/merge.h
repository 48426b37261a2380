/* Lays one Compose file, or one service, over another. */
#pragma once

#include <jansson.h>

/* Both are respelled. `under` comes to share parts of `over`. */
void merge(json_t *under, json_t *over);

/* Removes the traces of !reset and !override, once nothing more is to be merged. */
void merge_finish(json_t *model);
