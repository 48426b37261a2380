/* The last of what a session wrote while nobody was attached, in order. Zero is an empty one. */
#pragma once

#include "connection.h"

struct backlog {
	struct buffer frames;
	size_t newest;	  /* The size of the last frame, with its header. */
	uint64_t dropped; /* Bytes of output that made room for later ones. */
};

void backlog_add(struct backlog *backlog, uint32_t frame_type, const void *bytes, size_t size);

/* Sends all of it, and leaves it empty. */
void backlog_replay(struct backlog *backlog, struct connection *client);
