/*
 * Who owns a file, as the guest sees it. A server that is root uses the real owner. Any other
 * cannot give files away, so it notes in an extended attribute each owner that is not FOLDER_SELF.
 */
#pragma once

#include "folder/place.h"

struct owner {
	uint32_t uid, gid;
};

/* Call before the process is confined. */
void owners_init(uid_t uid, gid_t gid);

/* Both may change the working directory. The second returns 0 or a negative errno. */
struct owner owner_get(struct place place, const struct stat *status);
int owner_set(struct place place, const struct stat *status, struct owner owner);

struct folder_stat describe_file(struct place place, const struct stat *status);
