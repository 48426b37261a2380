/* Serves one folder to one guest, which is untrusted: see wire/folder_protocol.h. */
#pragma once

#include <stdbool.h>

struct server {
	int socket;
	int progress;	/* The file of folder/progress.h, */
	unsigned index; /* and this mount's place in it. */
	bool read_only;
};

/* Returns once the connection has ended, or the guest has broken the protocol. */
void server_run(const struct server *server);
