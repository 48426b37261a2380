/* A command's environment, from --env-file and --env, by Docker's rules. */
#pragma once

#include "options.h"

/*
 * Adds an allocated "K=V" to `env` for each line of the files and then for each of `variables`.
 * A bare "K" takes vmctl's own value, and is skipped if there is none. Returns 0 or FAILED.
 */
int env_collect(const struct list *files, const struct list *variables, struct list *env);
void env_free(struct list *env);

#define auto_env __attribute__((cleanup(env_free)))
