/* Reads a snapshot's RAM and disks, and cuts what differs from another snapshot into pieces. */
#pragma once

#include "daemon/ops/snapshot.h"

/* A snapshot's files but the state file. The first is its RAM, or else its root disk. */
struct contents {
	struct snapshot snapshot;
	struct frozen frozen;
	int state; /* Or -1. */
	size_t count;
	struct content {
		const char *name;
		uint64_t size;
		int fd; /* -1 for RAM. */
	} files[VM_MAX_DISKS + 3];
};

#define NO_CONTENTS ((struct contents){ NO_SNAPSHOT, NO_FROZEN, -1 })
void contents_close(struct contents *contents);
#define auto_contents __attribute__((cleanup(contents_close)))

int contents_open(struct contents *contents, const char *name, struct error *err);

/* A new object of each file's size. */
json_t *contents_sizes(const struct contents *contents);

/* In the rest, `base` has the same sizes, or is NULL for files of zeros. */

/* How many of a fixed sample of the first file's pages differ, or a negative errno. */
int contents_distance(const struct contents *contents, const struct contents *base,
		      struct error *err);

/* Adds pieces that turn `base` into `contents` to an OCI layout, and their descriptors to a list.
 */
int pieces_cut(const struct contents *contents, const struct contents *base, int layout,
	       json_t *descriptors, struct error *err);
