/*
 * An errno and a sentence for the user. A function that fails fills its `struct error` and returns
 * the negative errno; callers add context, and only the top of the stack prints.
 */
#pragma once

#include <errno.h>

struct error {
	int code; /* A positive errno. */
	char message[4096];
};

void error_format(struct error *err, int code, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
void error_format_errno(struct error *err, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
void error_prefix(struct error *err, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Inline, so that the compiler and the analyzer know that a failure is negative. */
static inline int error_result(const struct error *err)
{
	int result = -err->code;
	return result < 0 ? result : -EIO;
}

/* Fails with `code` and a message. */
#define error_set(err, code, ...) (error_format(err, code, __VA_ARGS__), error_result(err))
/* Fails with errno, as "message: strerror". */
#define error_errno(err, ...) (error_format_errno(err, __VA_ARGS__), error_result(err))
/* Passes a failure on, as "context: message". */
#define error_wrap(err, ...) (error_prefix(err, __VA_ARGS__), error_result(err))
