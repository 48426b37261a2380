/* A blocking connection to a command in a guest. Reading the output also sends the input. */
#pragma once

#include "base/io.h"
#include "sandbox/util/backend.h"
#include "sandbox/util/bytes.h"

/* What happens once all of the input has been sent. */
enum after_input {
	INPUT_STAYS_OPEN,
	INPUT_ENDS,
	INPUT_DETACHES, /* Leave the session as soon as it waits for more input. */
};

struct channel {
	struct vmfork_stream *stream;
	bool is_truncated; /* Some of the output has been dropped. */
	struct bytes input;
	size_t sent;
	enum after_input after_input;
	uint64_t deadline; /* The now_ns() time after which reads fail with ETIME. */
	int client;	   /* The HTTP client's socket, or -1. Its hang-up fails reads: EPIPE. */
	bool awaits_room;  /* A read gives VMFORK_STREAM_AGAIN once all of the input has been sent.
			    */
	bool client_feeds; /* Whatever the client sends is added to the input. */
};

#define NEW_CHANNEL ((struct channel){ .deadline = NO_DEADLINE, .client = -1 })

/* Kills a command that has not ended, unless it is a session. */
void channel_close(struct channel *channel);
#define auto_channel __attribute__((cleanup(channel_close)))

/* Makes a call that returns a stream, such as vm.exec, and connects the channel to that. */
int channel_open(struct channel *channel, struct call *call, struct error *err);

/* As vmfork_stream_read(), but it waits instead of returning VMFORK_STREAM_AGAIN. */
int channel_next(struct channel *channel, const void **data, size_t *size, struct error *err);

/* Waits for the command to end or detach. A nonzero status is ENOEXEC, with the last output. */
int channel_succeed(struct channel *channel, struct error *err);

/* Calls vm.exec, taking the reference to `params`, and then channel_succeed(). */
int channel_run(json_t *params, uint64_t deadline, struct error *err);

/* After the second, which is for the service's exit, every channel fails with ECONNRESET. */
int channels_init(struct error *err);
void channels_interrupt(void);
