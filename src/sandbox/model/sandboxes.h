/* The two ways to make a sandbox: from a template, and by forking another. */
#pragma once

#include "sandbox/model/leases.h"

struct sandbox_options {
	const struct tenant *tenant;
	const char *template, *parent; /* The first is for a create, and the second for a fork. */
	json_int_t count;	       /* Of a fork's children. */
	json_int_t ttl_ms;	       /* 0 is the default. */
	const char *key;	       /* Or NULL. */
	json_t *env, *labels;	       /* A fork inherits these, and the next. */
	json_int_t idle_timeout_ms;
	const char
		*network; /* With `allow`, as docs/openapi.yaml has them. NULL is the template's. */
	json_t *allow;
	const char *at_end; /* These three are as a lease has them. */
	bool resumes_itself, is_public;
};

/* Fills those that a checked body of create_sandbox or fork has. */
struct sandbox_options sandbox_options_of(const struct tenant *tenant, const json_t *body);

/* Replaces the network policy of a sandbox that has a network. `body` is that of set_network. */
int sandboxes_set_network(const struct lease *lease, const json_t *body, struct error *err);

/*
 * Makes all of the sandboxes or none, and returns the list of their leases, or NULL. If an earlier
 * call had the same key and parent, it returns those of that call instead, and sets *is_repeat.
 */
struct lease **sandboxes_make(const struct sandbox_options *options, bool *is_repeat,
			      struct error *err);
