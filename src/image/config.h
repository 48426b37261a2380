/* An image's configuration: the JSON of the OCI image specification, with Docker's additions. */
#pragma once

#include <jansson.h>

#include "base/error.h"

#define IMAGE_MAX_LAYERS 512

/* Fails unless this host can run the image, and its list of layers is sound. */
int image_config_check(const json_t *config, struct error *err);

const json_t *image_config_diff_ids(const json_t *config);

/*
 * The image's settings for running, under the names of vm.run's parameters. Settings that the image
 * does not make are left out. The values are copied from the image unchecked.
 */
json_t *image_config_settings(const json_t *config);
