/* AGENT_EXEC: ties a command and its streams to a client. */
#pragma once

#include <sys/ioctl.h>

#include "backlog.h"

struct exec;

/* With one of these, an exec goes on between clients. */
struct keeper {
	struct backlog backlog;
	/* The exec is gone. `untold` is NULL if a client saw it end, or if it never started. */
	void (*on_end)(void *owner, const struct agent_exit *untold);
	void *owner;
};

request_handler exec_handle;

/* The same, with a `keeper` unless that is NULL. Returns NULL if it has refused the request. */
struct exec *exec_start(struct connection *client, const struct frame *request,
			struct keeper *keeper);

bool exec_has_started(const struct exec *exec);

/* AGENT_ATTACHED_* flags. */
uint32_t exec_streams(const struct exec *exec);

/* Gives a kept exec that has started to `client`, and dismisses the one that had it. */
void exec_attach(struct exec *exec, struct connection *client, const struct winsize *size);

/* Sends SIGHUP to the commands on terminals but the main one: shells there ignore SIGTERM. */
void execs_hang_up(void);

/* Sends the main command its stop signal. Returns false if it has none. */
bool exec_stop_main(void);

request_handler exec_signal_main;

/* The main command's exit status, or -1 if it has none. */
int exec_main_status(void);

/* Whether the main command has ended, and its client, if any, has taken the output and gone. */
bool exec_main_is_delivered(void);
