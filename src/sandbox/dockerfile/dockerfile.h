/*
 * Turns a template's "dockerfile", "build_args" and "context" into steps for its own VM. A tenant's
 * RUN must not run on the host, as it does with buildah.
 */
#pragma once

#include "sandbox/util/service.h"

/* Checks it before any VM boots. Returns its normalised "text" and its base image, "from". */
json_t *dockerfile_parse(const json_t *spec, struct error *err);

/*
 * `image_env` has "KEY=VALUE" items. `process` has the image's "workdir" and "user", and an "env"
 * object, and is left as the Dockerfile leaves it. Returns an array, whose steps have a "line" and:
 *
 *   to run a command     "command", and that line's "env", "workdir" and "user"
 *   to write a file      "file", from the context, and "path"; perhaps "user", "mode", and
 * "inside", which is the path to use instead if "path" is a directory to make a directory  "path",
 * and perhaps "user"
 */
json_t *dockerfile_plan(const json_t *spec, const json_t *image_env, json_t *process,
			struct error *err);
