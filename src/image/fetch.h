/* Gets an image with skopeo, which runs as the client so that its logins and mirrors apply. */
#pragma once

#include <jansson.h>

#include "base/image_ref.h"
#include "base/sha256.h"
#include "base/tool.h"

#define FETCH_PROGRAM "skopeo"

struct fetch {
	const struct peer *peer;
	const int *client; /* As in struct tool. */
	const char *const *env;
	const struct image_ref *ref;
	bool insecure;
	const char *scratch; /* The path of an empty directory that the peer owns. */

	/* Results, set by the functions below. The id is the digest of the configuration. */
	struct sha256_text id;
	char *config_text;
	json_t *config;
	int *layers;
	size_t layer_count;
};

void fetch_drop(struct fetch *fetch);
#define auto_fetch __attribute__((cleanup(fetch_drop)))

/*
 * fetch_config() gets the configuration only, and fetch_image() the layers too. Both check the
 * configuration.
 */
int fetch_config(struct fetch *fetch, struct error *err);
int fetch_image(struct fetch *fetch, struct error *err);
