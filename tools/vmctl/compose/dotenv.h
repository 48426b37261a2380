/* Compose's .env and env_file, which unlike `--env-file` know quotes, comments and variables. */
#pragma once

#include <jansson.h>

/* Adds the file's variables to `into`. Values may use those and `outer`. Returns 0 or FAILED. */
int dotenv_read(const char *path, const json_t *outer, json_t *into);
