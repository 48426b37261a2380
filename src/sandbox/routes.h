/* The operations of docs/openapi.yaml, and the way to them. */
#pragma once

#include "sandbox/http.h"

/* Of a body that is held in memory. */
#define MAX_BODY (32 * MIB)

/* Finds the request's operation and tenant, and checks its parameters. */
route_fn routes_find;

/* The lease that the path names, as a reference; or NULL. */
json_t *request_lease(const struct request *request, struct error *err);

/* route_template.c */
route_fn route_list_templates, route_create_template, route_get_template, route_update_template,
	route_delete_template, route_snapshot;
/* route_sandbox.c */
route_fn route_list_sandboxes, route_create_sandbox, route_get_sandbox, route_delete_sandbox,
	route_renew, route_hibernate, route_wake, route_fork;
/* route_command.c */
route_fn route_exec, route_start_session, route_talk_to_session, route_kill_session;
/* route_file.c */
route_fn route_read_file, route_write_file;
take_fn take_write_file;
/* preview.c and metrics.c */
route_fn route_create_preview, route_metrics;
