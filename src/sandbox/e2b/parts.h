/* What the files of E2B's API share. */
#pragma once

#include "sandbox/e2b/e2b.h"
#include "sandbox/openapi.h"
#include "sandbox/util/formats.h"
#include "sandbox/util/helper.h"

#define ENVD_PORT 49983

/* query.c */
/* Decodes a query's parameter. Returns "" if it is missing. It lasts as long as the request. */
const char *e2b_query(struct request *request, const char *name);
/* Replies with the page of `list` that the request asks for. `id_key` names an item's id. */
int e2b_reply_page(struct request *request, json_t *list, const char *id_key);

/* access.c */
struct sandbox_token {
	char text[33];
};

/* `purpose` is "envd" or "traffic". */
struct sandbox_token e2b_token(const char *id, const char *purpose);

/* Returns the port of a sandbox that the request's headers name, with its `id`; or 0. */
uint16_t e2b_addressee(const struct request *request, char id[static NAME_SIZE]);

/* Finds the lease that a request is for, checks that it may reach `port`, and counts it. */
int e2b_enter(struct request *request, const char *id, uint16_t port, struct error *err);

/* rpc.c. The Connect protocol, with JSON. A stream's messages are in envelopes. */
int rpc_refuse(struct request *request, unsigned status, const struct error *err);
/* Replaces `content`, one envelope, by its message. */
int rpc_open_envelope(struct request *request, struct error *err);
/* Returns the message of the envelope at *offset, and steps past it; or NULL. */
json_t *rpc_next_message(const struct bytes *content, size_t *offset, struct error *err);
/* Takes the reference. The route's reply is one message, in a stream. */
int rpc_reply_once(struct request *request, json_t *message);

/* Returns the message for the helper's last frame, and sets *is_last if the stream ends with it. */
typedef json_t *rpc_message_fn(const struct request *request, const struct helper *helper,
			       bool *is_last);

/* Returns a helper that the request owns, for the caller to open. */
struct helper *rpc_helper(struct request *request);
/* Streams its frames, from the last on. `keepalive` is the JSON of a message that says nothing. */
int rpc_reply_stream(struct request *request, rpc_message_fn *message, const char *keepalive);
json_int_t rpc_timeout_ms(const struct request *request);

/* filesystem.c. A path as the helper takes it, for the caller to free. */
char *e2b_path(const struct lease *lease, const char *path);
/* A call as the user that the request names, about `path` unless that is NULL. */
struct helper_call e2b_call(const struct request *request, const char *verb, const char *path);
json_t *e2b_metadata(const struct helper *helper); /* Or NULL. */
route_fn e2b_stat, e2b_make_dir, e2b_move, e2b_list_dir, e2b_remove, e2b_watch_dir,
	e2b_create_watcher, e2b_get_watcher_events, e2b_remove_watcher;

/* process.c */
route_fn e2b_start, e2b_follow, e2b_list_processes, e2b_send_input, e2b_stream_input,
	e2b_send_signal, e2b_close_stdin, e2b_update;

/* transfer.c */
route_fn e2b_download, e2b_upload;
take_fn e2b_take_upload;

/* sandboxes.c */
route_fn e2b_create, e2b_list, e2b_get, e2b_kill, e2b_connect, e2b_timeout, e2b_pause, e2b_fork,
	e2b_network, e2b_metrics;

/* templates.c. Our name for E2B's NAME[:TAG], or with a `tag` for NAME and that. */
int e2b_template_name(char name[static NAME_SIZE], const char *given, const char *tag,
		      struct error *err);
int e2b_add_tag(const struct tenant *tenant, const char *target, const char *tag,
		struct error *err);
route_fn e2b_snapshot, e2b_list_snapshots, e2b_delete_template, e2b_find_alias, e2b_assign_tags,
	e2b_remove_tags, e2b_list_tags;

/* builds.c */
route_fn e2b_request_build, e2b_link_upload, e2b_admit_upload, e2b_finish_upload, e2b_start_build,
	e2b_build_status;

/*
 * recipe.c. Turns the `body` of a build's start into a specification (model/build.h), with what its
 * `request` asked for. `uploads` has each archive's descriptor, by its hash. Returns NULL on
 * failure.
 */
json_t *e2b_recipe(const char *tenant, const json_t *request, const json_t *body,
		   const json_t *uploads, struct error *err);
