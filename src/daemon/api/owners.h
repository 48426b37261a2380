/* Connections that own VMs, which are removed when the connection closes. Each has a token. */
#pragma once

#include "daemon/vm/vm.h"

/* Gives `token`, unless it is set, a value that stays good until owner_close(). */
void owner_open(char token[OWNER_SIZE]);
void owner_close(const char *token);

/* Fails unless `token` is NULL or good. Call it after making VMs too: it then removes them. */
int owner_check(const char *token, struct error *err);
