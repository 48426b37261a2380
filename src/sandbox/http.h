/* The HTTP server: a request's way from libmicrohttpd to its route, and the reply's way back. */
#pragma once

#include "sandbox/bytes.h"
#include "sandbox/tenants.h"

struct request;

/* A route gives one of the replies below, or fails; http.c has the status of each errno. */
typedef int route_fn(struct request *request, struct error *err);
/* Takes a piece of the body as it comes, which is otherwise gathered in `content`. */
typedef int take_fn(struct request *request, const char *data, size_t size, struct error *err);
/* Gives the next piece of a reply, and returns its size: 0 at the end. */
typedef ssize_t give_fn(struct request *request, const void **data, struct error *err);
/* Has the socket until it returns. `early` is what the client has sent already. */
typedef void upgrade_fn(struct request *request, int socket, const char *early, size_t size);

struct request {
	const char *method;
	char *target; /* As it was sent, with its query. */
	int socket;

	/* Set by whoever routes it. */
	const char *name; /* For the log. */
	route_fn *run;
	take_fn *take;
	uint64_t max_body;
	struct tenant tenant; /* Its name is empty unless the request counts against it. */
	const struct operation *operation;
	json_t *params; /* From the path, the query and the headers. */
	json_t *body;
	char allow[64]; /* The methods that the path does have. */

	struct bytes content;

	/* The route's, until the reply has been sent or given up. */
	void *context;
	void (*drop)(void *context);
};

/* `route` is called with the headers, and sets `run`. */
int http_start(int listener, route_fn *route, struct error *err);

/* Turns new requests away, and returns whether the others have ended by `deadline`. */
bool http_drain(uint64_t deadline);

/* These are NULL if there is none. */
const char *http_header(const struct request *request, const char *name);
json_t *http_query(const struct request *request, const char *name);

/* All the headers, as an array of [name, value]. Neither is checked for UTF-8. */
json_t *http_headers(const struct request *request);

/* These return 0. The first takes `body`, which may be NULL. */
int http_reply(struct request *request, unsigned status, json_t *body);
int http_reply_bytes(struct request *request, const char *type, struct bytes *bytes);

#define HTTP_ANY_SIZE UINT64_MAX

int http_reply_stream(struct request *request, unsigned status, uint64_t size, give_fn *give);
int http_reply_upgrade(struct request *request, upgrade_fn *upgrade);

/* Adds to the reply that has been given. One that HTTP does not allow is left out. */
void http_add_header(struct request *request, const char *name, const char *value);

/* The Error of docs/openapi.yaml. */
json_t *http_describe_error(const struct error *err);
