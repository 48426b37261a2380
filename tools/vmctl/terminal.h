/* The user's terminal, and the signals that arrive while vmctl stands in for a guest. */
#pragma once

#include <stdbool.h>
#include <sys/ioctl.h>

/* Zeros if no stream is a terminal. */
struct winsize terminal_size(void);

/* Returns false if stdin is no terminal. Exit and fatal signals restore it too. */
bool terminal_make_raw(void);
/* The same, but it stays as it is, except that `key` delivers a line as Enter does. */
bool terminal_end_lines_at(char key);
void terminal_restore(void);

/*
 * From here on SIGINT, SIGTERM, SIGHUP, SIGQUIT and SIGWINCH are queued, and interrupt blocking
 * calls. Returns 0 or FAILED.
 */
int signals_catch(void);
/*
 * The same, but an interruption also shuts *socket down, or kills vmctl while *socket is -1. A
 * signal that was ignored stays ignored.
 */
int signals_catch_to_cut(const volatile int *socket);
void signals_release(void);
/* The last of those signals to have been caught, other than SIGWINCH; or 0. */
int signals_interruption(void);
/* Call after cleaning up. Dying of the signal tells a shell to stop its script too. */
void signals_die_if_interrupted(void);
/* Readable while a signal is queued; -1 when they are not caught. */
int signals_fd(void);
/* The next queued signal, or 0. */
int signals_next(void);
