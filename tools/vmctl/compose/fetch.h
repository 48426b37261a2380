/* Pulls and builds the services' images. */
#pragma once

#include "project.h"

struct image_options {
	bool always_build, no_cache;
	const char *pull; /* Instead of each service's policy. */
};

/* Gives each service its "image_id". Returns 0 or FAILED. */
int project_get_images(const struct project *project, const struct image_options *options);
