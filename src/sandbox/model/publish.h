/* The ways to make a template. Each returns the stored template, or NULL. */
#pragma once

#include "sandbox/model/leases.h"
#include "sandbox/model/templates.h"

struct publish_options {
	const struct tenant *tenant;
	const char *name; /* By default, its id. */
	struct pool_size pool;
	bool has_pool; /* If not, a template that is published again keeps its pool. */
};

/* Builds `spec`, a checked body of create_template, unless the tenant has built the same before. */
struct template *publish_spec(const struct publish_options *options, const json_t *spec,
			      bool *was_built, struct error *err);

/* Gives the tenant's template `old` another name. */
struct template *publish_again(const struct publish_options *options, const char *old,
			       struct error *err);

/* Takes a snapshot of the sandbox. */
struct template *publish_sandbox(const struct publish_options *options, const struct lease *lease,
				 struct error *err);
