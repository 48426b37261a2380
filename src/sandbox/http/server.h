/* The HTTP server, on libmicrohttpd. Each connection has a thread, so callbacks may block. */
#pragma once

#include "sandbox/model/leases.h"
#include "sandbox/util/bytes.h"

struct request;

/* A route calls one of http_reply*(), or fails. server.c maps each errno to a status. */
typedef int route_fn(struct request *request, struct error *err);
/* Consumes a piece of the body as it arrives. Without one, the body is gathered in `content`. */
typedef int take_fn(struct request *request, const char *data, size_t size, struct error *err);
/* Produces the next piece of a streamed reply, and returns its size: 0 at the end. */
typedef ssize_t give_fn(struct request *request, const void **data, struct error *err);
/* Owns the socket after a 101, until it returns. `early` is what the client has already sent. */
typedef void upgrade_fn(struct request *request, int socket, const char *early, size_t size);

struct request {
	const char *method;
	char *target; /* As it was sent, with its query. */
	int socket;
	uint64_t began; /* A now_ns() time. */

	/* Set by the router. */
	const char *name; /* For the log. */
	route_fn *run;
	take_fn *take;
	uint64_t max_body;
	struct tenant tenant; /* Its name is empty unless the request counts toward its quota. */
	const struct operation *operation;
	struct lease *lease; /* Of the sandbox that it is about, if any. */
	json_t *params;	     /* From the path, the query and the headers. */
	json_t *body;
	char allow[64]; /* For a 405: the methods that the path has. */

	struct bytes content;
	int spool; /* The file that http_spool() fills, or -1. */

	/* Sets the reply to a failure, in place of the usual one of that status. May be NULL. */
	int (*refuse)(struct request *request, unsigned status, const struct error *err);

	/* The route's own data. `drop` frees it once the reply has been sent or abandoned. */
	void *context;
	void (*drop)(void *context);
};

/*
 * listen.c. `address` is HOST:PORT or a path. If it is NULL, the socket is the one that systemd has
 * passed. `bound` gets the address, with any port that was picked.
 */
int listen_on(const char *address, struct bytes *bound, struct error *err);

/* `router` is called when a request's headers have arrived, and sets its `run`. */
int http_start(int listener, route_fn *router, struct error *err);

/* Turns new requests away, and returns whether the others have ended by `deadline`. */
bool http_drain(uint64_t deadline);

/* These return NULL if the request has no such header or query parameter. */
const char *http_header(const struct request *request, const char *name);
json_t *http_query(const struct request *request, const char *name);

/* All the headers, as an array of [name, value]. Neither is checked for UTF-8. */
json_t *http_headers(const struct request *request);

/* Gathers a body of up to 1 GiB in `spool`. */
take_fn http_spool;

/* Parses `content` as a JSON object into `body`. An empty one is {}. */
int http_parse_body(struct request *request, struct error *err);

/* The values of the {parameters} in a pattern of a path, or NULL. No escape is decoded. */
json_t *http_match(const char *pattern, const char *target);

/* Counts the request toward its tenant's quota. The tenant is found as by tenants_find(). */
int http_admit(struct request *request, const char *token, const char *name, struct error *err);

#define HTTP_ANY_SIZE UINT64_MAX

/* These set the reply, and return 0. They take ownership of `body` or `text`, which may be NULL. */
int http_reply(struct request *request, unsigned status, json_t *body);
int http_reply_text(struct request *request, unsigned status, const char *type, char *text);
int http_reply_stream(struct request *request, unsigned status, const char *type, uint64_t size,
		      give_fn *give);
int http_reply_upgrade(struct request *request, upgrade_fn *upgrade);

/* Call it after setting the reply. A header that HTTP does not allow is left out. */
void http_add_header(struct request *request, const char *name, const char *value);

/* Returns `err` in the form of Error in docs/openapi.yaml. */
json_t *http_describe_error(const struct error *err);

/*
 * proxy.c. Routes the request to a port of its lease's VM, without the first `prefix` bytes of its
 * target. At `deadline`, a now_ns() time, even an open connection ends.
 */
void proxy_route(struct request *request, uint16_t port, size_t prefix, uint64_t deadline);

/*
 * Sends `message`, a whole HTTP request, to a port of the lease's VM, and replies with the answer.
 * Fails with ENOTCONN if nothing listens there.
 */
int proxy_pass(struct request *request, uint16_t port, const char *message, struct error *err);
