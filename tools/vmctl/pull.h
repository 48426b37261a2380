/* Has the daemon get an image or move a snapshot, and shows how far a pull has come. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

struct pull {
	const char *image;
	const char *policy;   /* "missing", "always" or "never" */
	const char *tag;      /* The name that it gets instead of its own, or NULL. */
	const char *snapshot; /* A snapshot's name in the store, or NULL. */
	bool insecure;
	bool takes_snapshot; /* pull_image() then pulls a snapshot that it finds instead. */
};

/* clang-format off */
#define INSECURE_OPTION(pull) \
	{ "insecure", 0, NULL, "Allow a registry with no valid certificate", .flag = &(pull).insecure }
/* clang-format on */

/* The image's description; or NULL, reported. A caught signal ends it. */
json_t *pull_image(const struct pull *pull);

/* The same for the snapshot at the reference `image`. A push has no policy. */
json_t *pull_snapshot(const struct pull *pull);
json_t *push_snapshot(const struct pull *push);

/* Sets the parameter "image", with a path in `text` made absolute. Returns 0 or FAILED. */
int params_set_image(json_t *params, const char *text);
