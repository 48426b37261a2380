/* Small files that a crash leaves old or new, and never half written. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* Of the file in which the new text is made. */
#define FILE_REPLACE_SUFFIX ".new"

/* Writes `text` and a newline. If `durable`, syncs the file and its directory. */
int file_replace(int dir, const char *name, const char *text, bool durable, struct error *err);
