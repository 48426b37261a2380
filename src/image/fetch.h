/* Gets an image's configuration and layers. */
#pragma once

#include "base/sha256.h"
#include "image/skopeo.h"

struct fetch {
	struct skopeo skopeo;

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
