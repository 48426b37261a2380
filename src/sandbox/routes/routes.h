/* The service's HTTP API. Each operationId of docs/openapi.yaml has a function route_ID. */
#pragma once

#include "sandbox/http/server.h"
#include "sandbox/openapi.h"
#include "sandbox/util/helper.h"

/* Finds the request's operation, tenant and lease, and checks its parameters. */
route_fn routes_find;

route_fn OPENAPI_ROUTES;
take_fn take_write_file, take_write_tree;

/*
 * entry.c. The first gives a parameter as a path in the guest, for the caller to free. The second
 * is a call as the parameter `user`, which with a `verb` is about the parameter `path`.
 */
char *routes_path(const struct request *request, const char *name);
struct helper_call routes_file_call(const struct request *request, const char *verb);

/* preview.c. preview_admit() checks a preview's token, and routes the request to the proxy. */
route_fn preview_admit;
bool preview_is_meant(const struct request *request);
