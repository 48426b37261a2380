/* JSON-RPC 2.0 over the daemon's socket: a thread for each client, and a message on each line. */
#pragma once

#include "daemon/host/daemon.h"

/* Takes `socket`. */
void server_add_client(struct daemon *daemon, int socket);

size_t server_count_clients(void);
