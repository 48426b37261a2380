/* Turns the daemon's reply into a result or an error. */
#pragma once

#include "lib/api.h"

/*
 * Takes ownership of `fd`, which may be -1. Sets *exit_status only if the daemon's error has one.
 */
int result_parse(const char *line, size_t length, int fd, struct vmfork_result **result,
		 int *exit_status, struct error *err);

/* Makes a result that holds a reference to `json`. Takes ownership of `fd`, which may be -1. */
int result_make(json_t *json, int fd, struct vmfork_result **result, struct error *err);
json_t *result_object(const struct vmfork_result *result);
