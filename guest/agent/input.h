/* Carries the host's stdin frames to a command, and returns credit as the command reads. */
#pragma once

#include "connection.h"

struct input {
	struct watch watch;
	struct connection *client;
	struct buffer queue;
	size_t consumed; /* And not yet acknowledged. */
	bool terminal;
	bool mid_line;
	bool ended;
};

/* Takes `fd`: a pipe, a terminal's master, or -1 to discard everything. */
void input_init(struct input *input, int fd, bool terminal);
void input_free(struct input *input);

/* Where credit goes from now on; NULL for nowhere. */
void input_route(struct input *input, struct connection *client);

/*
 * For a new client, which starts with full credit: drops what the last one left queued. A terminal
 * takes input again after an end of file.
 */
void input_restart(struct input *input);

/* Returns false if the host has sent more than it had credit for. */
bool input_write(struct input *input, const char *bytes, size_t size);

/* The command reads end of file after what is queued. */
void input_end(struct input *input);
