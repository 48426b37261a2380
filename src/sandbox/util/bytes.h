/* A growing buffer of bytes, its conversion to and from JSON strings, and helpers for text. */
#pragma once

#include "sandbox/util/service.h"

/* Returns the formatted text, for the caller to free. */
char *text_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Starts zeroed. Once anything has been added, a NUL follows it. */
struct bytes {
	char *data;
	size_t size;
	size_t capacity;
};

void bytes_free(struct bytes *bytes);
#define auto_bytes __attribute__((cleanup(bytes_free)))

void bytes_add(struct bytes *bytes, const void *data, size_t size);
void bytes_add_taken(struct bytes *bytes, char *text); /* Also frees `text`. */
#define bytes_format(bytes, ...) bytes_add_taken(bytes, text_format(__VA_ARGS__))

/* Adds `json` as one line, and drops the caller's reference to it. */
void bytes_add_line(struct bytes *bytes, json_t *json);

static inline const char *bytes_text(const struct bytes *bytes)
{
	return bytes->data ? bytes->data : "";
}

/* Adds the string `field` of `object`, which it decodes if the object's "encoding" is base64. */
int bytes_decode(struct bytes *bytes, const json_t *object, const char *field, struct error *err);

/*
 * Empties the buffer into a string: base64, or UTF-8 with U+FFFD for invalid bytes. If there is
 * `more` to come, an incomplete character at the end stays in the buffer.
 */
json_t *bytes_encode(struct bytes *bytes, bool base64, bool more);

/* Turns an object, which may be NULL, into an array of "KEY=VALUE" strings. */
json_t *variables_to_list(const json_t *variables);

/* Returns `path` as seen from `directory`, which may be empty or NULL, for the caller to free. */
char *path_resolve(const char *directory, const char *path);
