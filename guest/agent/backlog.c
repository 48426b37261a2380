#include "backlog.h"

#include <string.h>

#include "base/util.h"

/* Small writes are joined up to this size, so that headers take little of the room. */
#define JOINED_SIZE (4 * KIB)

static bool extend_newest(struct backlog *backlog, uint32_t frame_type, size_t size)
{
	if (backlog->newest == 0 || backlog->newest + size > JOINED_SIZE)
		return false;

	struct agent_frame_header header;
	char *at = buffer_bytes(&backlog->frames) + backlog->frames.size - backlog->newest;
	memcpy(&header, at, sizeof(header));
	if (header.type != frame_type)
		return false;
	header.size += (uint32_t)size;
	memcpy(at, &header, sizeof(header));
	return true;
}

void backlog_add(struct backlog *backlog, uint32_t frame_type, const void *bytes, size_t size)
{
	struct buffer *frames = &backlog->frames;
	struct agent_frame_header header = { .type = frame_type, .size = (uint32_t)size };

	if (!extend_newest(backlog, frame_type, size)) {
		buffer_append(frames, &header, sizeof(header));
		backlog->newest = sizeof(header);
	}
	buffer_append(frames, bytes, size);
	backlog->newest += size;

	while (frames->size > AGENT_SESSION_BACKLOG) {
		memcpy(&header, buffer_bytes(frames), sizeof(header));
		buffer_consume(frames, sizeof(header) + header.size);
		backlog->dropped += header.size;
	}
}

void backlog_replay(struct backlog *backlog, struct connection *client)
{
	connection_write(client, buffer_bytes(&backlog->frames), backlog->frames.size);
	buffer_free(&backlog->frames);
	*backlog = (struct backlog){ 0 };
}
