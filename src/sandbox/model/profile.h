/* What a sandbox inherits from its template, and a snapshot from its sandbox. */
#pragma once

#include "sandbox/util/service.h"

struct profile {
	json_int_t cpus, memory;
	const char *network, *workdir, *user; /* The last two, and `env`, may be NULL. */
	json_t *env;
};

static inline bool profile_decode(json_t *json, struct profile *profile)
{
	return json_unpack(json, "{sI sI ss s?s s?s s?o}", "cpus", &profile->cpus, "memory",
			   &profile->memory, "network", &profile->network, "workdir",
			   &profile->workdir, "user", &profile->user, "env", &profile->env) == 0;
}

/* Adds the profile's fields to `json`, and returns that. */
static inline json_t *profile_encode(const struct profile *profile, json_t *json)
{
	json_t *own = json_pack("{sI sI ss ss* ss* sO*}", "cpus", profile->cpus, "memory",
				profile->memory, "network", profile->network, "workdir",
				profile->workdir, "user", profile->user, "env", profile->env);
	json_object_update_new(json, own);
	return json;
}
