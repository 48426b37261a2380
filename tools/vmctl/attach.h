/*
 * Joins vmctl's standard streams to a guest's. Those are shared with other processes, so they stay
 * blocking, and are only touched when poll(2) says that they are ready.
 */
#pragma once

#include "client.h"

enum attach_end {
	ATTACH_FAILED = FAILED,
	ATTACH_ENDED,
	ATTACH_NO_READER, /* Nobody reads stdout or stderr any more. */
	ATTACH_LOST,	  /* A command's stream broke; the error is in the outcome, unreported. */
	ATTACH_DETACHED,  /* The user typed Ctrl-]. */
};

/* Streams the command that `outcome` started, and forwards the caught signals to it. */
enum attach_end attach_command(struct outcome *outcome, bool input, bool tty, int *exit_status);

/*
 * Copies a log or a console to stdout until it ends; with `input`, also stdin to it. `on_signal`
 * is called for each caught signal but SIGWINCH, and may be NULL if none is caught.
 */
enum attach_end attach_bytes(int fd, bool input, void (*on_signal)(void));
