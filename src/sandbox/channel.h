/* A command's streams, followed by a thread that blocks: its input is fed as its output is read. */
#pragma once

#include "base/io.h"
#include "sandbox/backend.h"
#include "sandbox/bytes.h"

enum after_input {
	INPUT_STAYS_OPEN,
	INPUT_ENDS,
	INPUT_DETACHES, /* From a session, once that waits for more. */
};

struct channel {
	struct vmfork_stream *stream;
	struct bytes input;
	size_t sent;
	enum after_input after_input;
	uint64_t deadline; /* A now_ns() time; then ETIME. */
	int client;	   /* A socket, or -1. If it hangs up: EPIPE. */
	bool client_feeds; /* What it sends is more input. */
};

#define NEW_CHANNEL ((struct channel){ .deadline = NO_DEADLINE, .client = -1 })

/* Kills a command that has not ended, unless it is a session. */
void channel_close(struct channel *channel);
#define auto_channel __attribute__((cleanup(channel_close)))

/* Makes a call that gives a stream, and returns its result. */
json_t *channel_open(struct channel *channel, struct call *call, struct error *err);

/* As vmfork_stream_read(), but never VMFORK_STREAM_AGAIN. */
int channel_next(struct channel *channel, const void **data, size_t *size, struct error *err);

/* Follows it to its end. Unless it succeeds or detaches, that is ENOEXEC, with its last output. */
int channel_succeed(struct channel *channel, struct error *err);

/* Runs vm.exec with `params`, which it takes, in that way. */
int channel_run(json_t *params, uint64_t deadline, struct error *err);

int channels_init(struct error *err);

/* Every channel fails with ECONNRESET from now on. */
void channels_interrupt(void);
