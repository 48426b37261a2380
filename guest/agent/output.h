/*
 * Carries what a command writes to its client, to the log, to both or to neither. It stops
 * reading while either is full, which in turn blocks the command.
 */
#pragma once

#include "backlog.h"

struct output;

/* Takes `fd`, a pipe or a terminal's master. Nothing is read until output_route(). */
struct output *output_new(int fd, uint32_t frame_type, bool to_log);

/* These accept a NULL output. With no client it goes to `backlog`, or with neither nowhere. */
void output_route(struct output *output, struct connection *client, struct backlog *backlog);

/* Passes on all that has been written so far. */
void output_drain(struct output *output);

/*
 * For when the command has ended: passes on all that it wrote, and gives the output up. Processes
 * that it left behind can go on writing, though no longer to the client.
 */
void output_finish(struct output *output);

/* Pauses and resumes reading. To be called after every step of the loop. */
void outputs_update(void);
