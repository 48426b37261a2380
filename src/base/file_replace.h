/* Replaces a small file atomically: after a crash it has the old text or the new, never a mix. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* The new text is written to the file's name plus this suffix, and then renamed. */
#define FILE_REPLACE_SUFFIX ".new"

/* Writes `text` and a newline. If `durable`, syncs the file and its directory. */
int file_replace(int dir, const char *name, const char *text, bool durable, struct error *err);
