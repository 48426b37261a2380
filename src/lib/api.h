/* The conventions of the public boundary: how errors leave the library and options enter it. */
#pragma once

#include "base/json.h"
#include "vmfork.h"

/* The exit status of a failure that is not the command's. */
#define OWN_FAILURE_STATUS 125

struct vmfork_error {
	int exit_status;
	char message[];
};

/* Copies `err` to *error for the library's caller, unless `error` is NULL. */
void error_store(const struct error *err, int exit_status, struct vmfork_error **error);

static inline int error_export(const struct error *err, struct vmfork_error **error)
{
	error_store(err, OWN_FAILURE_STATUS, error);
	return error_result(err);
}

/* Fails a public function with `code` and a message. */
#define error_raise(error, code, ...)                                                              \
	({                                                                                         \
		struct error raised_;                                                              \
		error_format(&raised_, code, __VA_ARGS__);                                         \
		error_export(&raised_, error);                                                     \
	})

/* Fills `ours` from a caller's options, which may be NULL, older or newer than the library. */
int options_import(void *ours, size_t size, const void *theirs, uint32_t known_flags,
		   struct error *err);

/* Allocates *absolute. Symbolic links and ".." are not resolved. */
int path_make_absolute(const char *path, char **absolute, struct error *err);
