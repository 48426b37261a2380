/* The service's HTTP API. Each operationId of docs/openapi.yaml has a function route_ID. */
#pragma once

#include "sandbox/http/server.h"
#include "sandbox/openapi.h"

/* Finds the request's operation, tenant and lease, and checks its parameters. */
route_fn routes_find;

route_fn OPENAPI_ROUTES;
take_fn take_write_file;

/* preview.c. preview_admit() checks a preview's token, and routes the request to the proxy. */
route_fn preview_admit;
bool preview_is_meant(const struct request *request);
