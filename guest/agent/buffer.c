#include "buffer.h"

#include <stdlib.h>
#include <string.h>

#include "support.h"

void buffer_append(struct buffer *buffer, const void *bytes, size_t size)
{
	if (size == 0)
		return;

	size_t needed = buffer->size + size;
	if (buffer->start + needed > buffer->capacity) {
		/* Twice the need, so that moving the bytes down stays rare. */
		if (buffer->capacity < 2 * needed) {
			buffer->capacity = 2 * needed;
			buffer->memory = reallocate(buffer->memory, buffer->capacity);
		}
		memmove(buffer->memory, buffer_bytes(buffer), buffer->size);
		buffer->start = 0;
	}
	memcpy(buffer_bytes(buffer) + buffer->size, bytes, size);
	buffer->size = needed;
}

void buffer_consume(struct buffer *buffer, size_t size)
{
	buffer->size -= size;
	buffer->start = buffer->size > 0 ? buffer->start + size : 0;
}

void buffer_free(struct buffer *buffer)
{
	free(buffer->memory);
	*buffer = (struct buffer){ 0 };
}
