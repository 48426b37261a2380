/* An output file, written with a client's rights, that appears complete or not at all. */
#pragma once

#include "base/new_file.h"
#include "base/peer.h"

struct peer_output {
	const struct peer *peer;
	int dir;
	int fd;
	const char *name; /* Points into the `path` given to peer_output_open(). */
	struct new_file file;
};

#define NO_PEER_OUTPUT ((struct peer_output){ .dir = -1, .fd = -1 })
void peer_output_drop(struct peer_output *output);
#define auto_peer_output __attribute__((cleanup(peer_output_drop)))

/* `path` is absolute. A file that already exists there must be a regular file. */
int peer_output_open(struct peer_output *output, const struct peer *peer, const char *path,
		     struct error *err);

/* Syncs the file, and puts it at the path. */
int peer_output_commit(struct peer_output *output, struct error *err);
