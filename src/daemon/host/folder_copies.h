/* A clone's copies of shared folders. Each is made by a process that can bring it up to date. */
#pragma once

#include "daemon/host/folders.h"

/* Zeroed, it has none. */
struct folder_copies {
	size_t count;
	struct folder_copy *list;
};

void folder_copies_end(struct folder_copies *copies);
#define auto_folder_copies __attribute__((cleanup(folder_copies_end)))

/*
 * Adds, still empty, the copies that `to` needs of what `from` has at the same indexes: with
 * `volumes` those that go into to->pending, and otherwise those that go into to->dir.
 */
int folder_copies_add(struct folder_copies *copies, const struct site *from, const struct site *to,
		      bool volumes, struct error *err);

int folder_copies_update(const struct folder_copies *copies, struct error *err);

/* Copies the progress file, if there is one. */
int folders_copy_progress(int source_dir, int target_dir, struct error *err);

/* All of the above, for the folders of its own that `to` needs from a site that is not in use. */
int folders_duplicate(const struct site *from, const struct site *to, struct error *err);
