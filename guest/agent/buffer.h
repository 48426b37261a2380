/* A queue of bytes. Zero is an empty one. Its users bound it. */
#pragma once

#include <stddef.h>

struct buffer {
	char *memory;
	size_t capacity;
	size_t start;
	size_t size;
};

static inline char *buffer_bytes(const struct buffer *buffer)
{
	return buffer->memory + buffer->start;
}

void buffer_append(struct buffer *buffer, const void *bytes, size_t size);
void buffer_consume(struct buffer *buffer, size_t size);
void buffer_free(struct buffer *buffer);
