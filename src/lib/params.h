/*
 * Builds the parameters of a typed call. NULL, zero and false are left out, so that the daemon's
 * defaults apply. A failure is kept for params_call(), so that a call reads as a list of fields.
 */
#pragma once

#include "lib/api.h"

/* Starts zeroed. */
struct params {
	json_t *json;
	bool failed;
	struct error err;
};

void params_import_options(struct params *params, void *ours, size_t size, const void *theirs,
			   uint32_t known_flags);

void params_flag(struct params *params, const char *key, bool value);
void params_number(struct params *params, const char *key, uint64_t value);
/* Sends an explicit 0, for a parameter whose default is not 0. */
void params_zero(struct params *params, const char *key);
void params_text(struct params *params, const char *key, const char *value);
void params_host_path(struct params *params, const char *key, const char *path);
void params_image(struct params *params, const char *key, const char *reference);
void params_list(struct params *params, const char *key, const char *const *items);
/* Sends even an empty list, for a parameter whose default is not the empty list. */
void params_list_or_empty(struct params *params, const char *key, const char *const *items);
/* An object, from "KEY=VALUE" items. */
void params_map(struct params *params, const char *key, const char *const *items);
/* Arrays of objects, from "HOST:/GUEST" and from "FILE[:ro]" items. */
void params_copies(struct params *params, const char *key, const char *const *items);
void params_disks(struct params *params, const char *key, const char *const *items);
void params_mounts(struct params *params, const char *const *volumes, const char *const *tmpfs);
/* Asks the daemon for the token that ties a VM to `store`. */
void params_owner(struct params *params, struct vmfork_store *store);

/* These make or begin the call, and free what `params` holds. */
int params_begin(struct params *params, struct vmfork_store *store, const char *method,
		 struct vmfork_request **request, struct vmfork_error **error);
int params_call(struct params *params, struct vmfork_store *store, const char *method,
		struct vmfork_result **result, struct vmfork_error **error);
