/*
 * The daemon's side of wire/agent_protocol.h. `vmm` is a connection to the VM's VMM. An agent that
 * hangs up is EHOSTDOWN, and one that refuses is ENOEXEC. Every wait ends at the current
 * operation's deadline, or when that operation is cancelled.
 */
#pragma once

#include "daemon/vm/vm.h"
#include "wire/frame.h"

/* Sends a request, and returns the stream on which the agent will answer. */
int agent_send(int vmm, const struct frame *request, struct error *err);

/* The same, for a stream that does not keep the VM from being idle. */
int agent_send_in_background(int vmm, const struct frame *request, struct error *err);

/*
 * Waits for an answer, and for no more than `timeout_s` unless that is 0. On ENOEXEC, sets
 * *exit_status unless that is NULL.
 */
int agent_await(int stream, unsigned timeout_s, int *exit_status, struct error *err);

/* The same, and keeps the AGENT_OK in *reply. */
int agent_receive(int stream, unsigned timeout_s, struct frame *reply, int *exit_status,
		  struct error *err);

/* Sends a further frame, of text. Gives up on an agent that does not read. */
int agent_tell(int stream, enum agent_frame_type type, const char *text, struct error *err);

/* agent_send() and agent_await(). Returns the stream. */
int agent_request(int vmm, const struct frame *request, int *exit_status, struct error *err);

/* A request with the fields of AGENT_CLONED, to be sent at once: it carries the time. */
struct frame agent_identity(enum agent_frame_type type, const struct vm *vm);

/* The same for AGENT_WOKEN. */
struct frame agent_woken(void);

/* As the parameters of vm.exec. Any may be left zero. */
struct exec_options {
	const char *session, *workdir, *user;
	const json_t *env;
	uint64_t timeout_ms, rows, cols;
	bool stdin_open, tty, detach;
};

/* An AGENT_EXEC request, or AGENT_SESSION with a `session`. The spec gives the defaults. */
struct frame agent_exec(const struct spec *spec, const json_t *command,
			struct exec_options options);

/* Attaches to `options.session`, with its `rows` and `cols`. Returns the stream. */
int agent_attach(int vmm, struct exec_options options, struct agent_attached *attached,
		 int *exit_status, struct error *err);

/* Starts zeroed. The caller frees `bytes`. */
struct records {
	char *bytes;
	size_t size, next;
};

/* Makes a request that is answered with records, of at most `most` bytes. `head` may be NULL. */
int agent_list(int vmm, enum agent_frame_type type, void *head, size_t head_size,
	       struct records *records, size_t most, struct error *err);

/* Copies the next record's struct, and returns its text; or NULL at the end. */
const char *records_next(struct records *records, void *record, size_t size);
