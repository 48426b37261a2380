/* Calls in flight: a line out, a line back, and the steps that move them along. */
#pragma once

#include "lib/api.h"

/* A blocking call. */
int request_call(struct vmfork_store *store, const char *method, json_t *params,
		 struct vmfork_result **result, struct vmfork_error **error);

/* Ends a request that is in flight with ECANCELED. It no longer refers to its store. */
void request_cancel(struct vmfork_request *request);
