/* Walks and removes directories, whose contents may be a guest's. No symbolic link is followed. */
#pragma once

#include "base/error.h"

/* Calls `visit` for each entry of a directory, until one fails. */
int tree_for_each(int dir, int (*visit)(void *context, const char *name, struct error *err),
		  void *context, struct error *err);

/* Removes the entry `name` of `parent`, and all that is below it, however deep. */
int tree_remove(int parent, const char *name, struct error *err);
