/* What a layer's entries mean, by the OCI image specification's "Applying Changesets". */
#pragma once

#include <sys/queue.h>

#include "convert/ext4.h"

struct content {
	struct node *node;
	STAILQ_ENTRY(content) link;
};

/* A layer is read twice: for its headers, and then for the data of those files that are left. */
struct changeset {
	int fd;
	const char *diff_id;
	STAILQ_HEAD(, content) contents; /* Its regular files, in order. */
};

int changeset_apply(struct changeset *changeset, struct tree *tree, struct error *err);
int changeset_write(struct changeset *changeset, struct ext4 *ext4, struct error *err);
