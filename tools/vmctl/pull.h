/* Has the daemon get an image, and shows how far it has come. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

struct pull {
	const char *image;
	const char *policy; /* "missing", "always" or "never" */
	const char *tag;    /* The name that it gets instead of its own, or NULL. */
	bool insecure;
};

/* clang-format off */
#define INSECURE_OPTION(pull) \
	{ "insecure", 0, NULL, "Allow a registry with no valid certificate", .flag = &(pull).insecure }
/* clang-format on */

/* The image's description; or NULL, reported. A caught signal ends it. */
json_t *pull_image(const struct pull *pull);

/* Sets the parameter "image", with a path in `text` made absolute. Returns 0 or FAILED. */
int params_set_image(json_t *params, const char *text);
