/*
 * Stays with a VM that `vmctl run` has started until it has ended. The caller has caught the
 * signals. Both return an exit status, or FAILED.
 */
#pragma once

#include "client.h"

/* `started` is the outcome of vm.run, with the main command's stream. */
int foreground_command(struct vmfork_store *store, const char *id, struct outcome *started,
		       bool input, bool tty);
/* For a VM with no command: shows its log, or else its console. */
int foreground_machine(struct vmfork_store *store, const char *id, bool console);
