/* Reads a file that a person has written, however their editor saved it. */
#pragma once

#include <stddef.h>

#include "base/error.h"

#define TEXT_FILE_MAX_SIZE (1U << 20)

/* Returns the text, allocated, with LF line ends and no byte order marks; or NULL on failure. */
char *text_file_read(const char *path, struct error *err);

/*
 * Normalises `text` in the same way, in place. `text` has `size` bytes and then a NUL. `path` is
 * used only in error messages.
 */
int text_tidy(char *text, size_t size, const char *path, struct error *err);
