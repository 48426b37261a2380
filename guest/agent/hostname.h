/* The guest's name, in the kernel and in /etc. */
#pragma once

#include "wire/frame.h"

/* Keeps the "host" fields of an AGENT_BOOT request for /etc/hosts. */
void hostname_add_hosts(const struct frame *request);

/* Trouble with /etc, which is the user's and may be read-only or full, is only logged. */
int hostname_set(const char *name, struct error *err);
