/* Resolves USER[:GROUP,...]. It reads the files itself: a static program has no NSS. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* Its memory is never freed: the caller is about to exec. */
struct user {
	uid_t uid;
	gid_t gid;
	gid_t *groups;
	size_t group_count;
	const char *name; /* NULL for a number that /etc/passwd lacks. */
	const char *home;
};

/* An empty USER is root. */
int user_resolve(const char *spec, struct user *user, struct error *err);
