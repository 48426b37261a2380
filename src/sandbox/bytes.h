/* Bytes of a guest or a client, and their forms as JSON strings. */
#pragma once

#include "sandbox/service.h"

/* Starts zeroed. Once anything has been added, a NUL follows it. */
struct bytes {
	char *data;
	size_t size;
	size_t capacity;
};

void bytes_free(struct bytes *bytes);
#define auto_bytes __attribute__((cleanup(bytes_free)))

void bytes_add(struct bytes *bytes, const void *data, size_t size);
void bytes_format(struct bytes *bytes, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

static inline const char *bytes_text(const struct bytes *bytes)
{
	return bytes->data ? bytes->data : "";
}

/* Adds what `field` of `object` stands for, in the object's "encoding". */
int bytes_decode(struct bytes *bytes, const json_t *object, const char *field, struct error *err);

/*
 * Takes them out as a string: base64, or UTF-8 with U+FFFD for what is not valid. If there is
 * `more` to come, the start of a character stays behind.
 */
json_t *bytes_encode(struct bytes *bytes, bool base64, bool more);

/* "KEY=VALUE" items from an object, which may be NULL. */
json_t *variables_to_list(const json_t *variables);

/* Adds `path`, as seen from `directory`, which may be empty. */
void bytes_add_path(struct bytes *bytes, const char *directory, const char *path);
