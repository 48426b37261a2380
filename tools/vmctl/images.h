/* What the commands about images share. */
#pragma once

#include <jansson.h>

#include "options.h"

struct build {
	const char *tag;
	const char *context;
	/* The rest may be left zero. */
	const char *file;
	const char *target;
	struct list arguments; /* "K=V", or "K" for vmctl's own value. */
	bool no_cache;
};

/* Builds with buildah, whose output goes to stderr. Returns the image; or NULL, reported. */
json_t *image_build(const struct build *build);

/* Its short id; or with --json its description. */
void image_print(const json_t *image);
