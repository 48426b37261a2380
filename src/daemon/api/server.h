/* JSON-RPC 2.0 over the daemon's socket: a thread for each client, and a message on each line. */
#pragma once

/* Takes `socket`. */
void server_add_client(int socket);
