/* Applies a layer's entries, as "Applying Changesets" in the OCI image specification says. */
#pragma once

#include <sys/queue.h>

#include "convert/ext4.h"

struct content {
	struct node *node;
	STAILQ_ENTRY(content) link;
};

/*
 * A layer is read twice. changeset_apply() reads its headers into the tree. changeset_write() then
 * writes the data of those files that no later entry has removed or replaced.
 */
struct changeset {
	int fd;
	const char *diff_id;
	STAILQ_HEAD(, content) contents; /* The layer's regular files, in order. */
};

int changeset_apply(struct changeset *changeset, struct tree *tree, struct error *err);
int changeset_write(struct changeset *changeset, struct ext4 *ext4, struct error *err);
