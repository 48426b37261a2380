/* Calls to the daemon: sending the request's line, and receiving the reply's, step by step. */
#pragma once

#include "lib/api.h"

/* A blocking call. */
int request_call(struct vmfork_store *store, const char *method, json_t *params,
		 struct vmfork_result **result, struct vmfork_error **error);

int request_begin(struct vmfork_store *store, const char *method, json_t *params,
		  struct vmfork_request **request, struct vmfork_error **error);
/* As request_begin(), but the call has no timeout and never starts the daemon. */
int request_begin_in_background(struct vmfork_store *store, const char *method, json_t *params,
				struct vmfork_request **request, struct vmfork_error **error);

/* When the first of the requests in flight times out, or VMFORK_NO_DEADLINE. */
uint64_t request_first_deadline(const struct vmfork_store *store);

/* Blocks until a connection is ready or `deadline` passes, and then calls vmfork_step(). */
int request_await_step(struct vmfork_store *store, uint64_t deadline, struct vmfork_error **error);
