/* Reads a file that a person has written, however their editor saved it. */
#pragma once

#define TEXT_FILE_MAX_SIZE (1U << 20)

/* Allocated text whose lines end in LF, with no byte order marks; or NULL, reported. */
char *text_file_read(const char *path);
