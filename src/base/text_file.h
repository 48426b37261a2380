/* Reads a file that a person has written, however their editor saved it. */
#pragma once

#include <stddef.h>

#include "base/error.h"

#define TEXT_FILE_MAX_SIZE (1U << 20)

/* Allocated text whose lines end in LF, with no byte order marks; or NULL. */
char *text_file_read(const char *path, struct error *err);

/* The same, in place, for `size` bytes and a NUL. `path` is for messages. */
int text_tidy(char *text, size_t size, const char *path, struct error *err);
