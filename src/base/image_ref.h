/* The ways to name an image: a registry's reference, or a layout or an archive on the host. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "base/error.h"

struct image_ref {
	/* Normalised, as in "redis:7", "ghcr.io/a/b:latest" or "oci:/srv/layout:v1". */
	char name[PATH_MAX];
	/* The file that changes when the image does. Empty for a registry. */
	char file[PATH_MAX + sizeof("/index.json")];
	bool is_on_loopback;
};

/*
 * The text after "oci:", "oci-archive:", "docker-archive:" or "dir:". NULL for a reference to a
 * registry.
 */
const char *image_ref_path(const char *text);

/* A relative path is taken from the working directory if `may_be_relative`, and else refused. */
int image_ref_parse(struct image_ref *ref, const char *text, bool may_be_relative,
		    struct error *err);
