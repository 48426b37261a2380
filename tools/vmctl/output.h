/*
 * What vmctl prints. Only the function that meets a failure reports it; it then returns FAILED,
 * which main() turns into the command's exit status.
 */
#pragma once

#include <signal.h>
#include <stddef.h>

#include "base/json.h"

#define FAILED (-1)
/* Of run and exec, whose other statuses belong to the command. */
#define EXIT_OWN_FAILURE 125
#define EXIT_TIMED_OUT 124
#define EXIT_BROKEN_PIPE (128 + SIGPIPE)

/* One line on stderr, with anything that could steer a terminal escaped. */
void report(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define fail(...) (report(__VA_ARGS__), FAILED)
/* Quotes `text`, which may be NULL, on stderr: indented, escaped, and line by line. */
void report_quote(const char *text);

/* These exit if memory has run out. */
void *allocated(void *pointer) __attribute__((returns_nonnull));
char *format_text(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The strings of an array, with `separator` between them, allocated. */
char *join_texts(const json_t *texts, const char *separator);

/* As text_file_read(), with a failure reported. */
char *read_text_file(const char *path);

/* An allocated copy that is safe on a terminal. `width`, which may be NULL, gets its columns. */
char *printable(const char *text, size_t *width);

void print_json(const json_t *json);
