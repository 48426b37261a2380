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
	ATTACH_OVERDUE,	  /* The guest has not ended a command that has timed out. */
	ATTACH_DETACHED,  /* The user typed Ctrl-], or a session waits for more input. */
};

struct streams {
	bool input;
	bool tty;
	/* Signals, Ctrl-] and, unless `pass_eof`, the end of the input are not for the command. */
	bool session;
	bool pass_eof;
	int first_signal;    /* Or 0. */
	uint64_t timeout_ms; /* That the guest is to enforce, or 0. */
};

/* clang-format off */
#define EOF_OPTION(streams) \
	{ "eof", 0, NULL, "Pass the end of the input on to the session", .flag = &(streams).pass_eof }
/* clang-format on */

/* Streams the command that `outcome` started, and forwards the caught signals to it. */
enum attach_end attach_command(struct outcome *outcome, const struct streams *streams,
			       int *exit_status);

/* Catches the signals and does that. Returns vmctl's exit status, or FAILED. */
int attach_until_end(struct outcome *outcome, const struct streams *streams);

/*
 * Copies a log or a console to stdout until it ends; with `input`, also stdin to it. `on_signal`
 * is called for each caught signal but SIGWINCH, and may be NULL if none is caught.
 */
enum attach_end attach_bytes(int fd, bool input, void (*on_signal)(void));
