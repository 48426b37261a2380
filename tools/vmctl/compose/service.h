/* Turns a service, as it is written, into what starts it. */
#pragma once

#include "output.h"
#include "project.h"

/*
 * An object with "run", the parameters of vm.run; "depends_on", a condition for each service;
 * "pull", a policy; and perhaps "build" and "replicas". Returns NULL once a failure is reported.
 */
json_t *service_read(const struct project *project, const char *name, json_t *written);

static inline json_int_t service_replicas(const json_t *service)
{
	const json_t *count = json_object_get(service, "replicas");
	return count ? json_integer_value(count) : 1;
}

/* Also of projects and volumes. */
bool service_name_is_valid(const char *name);

#define warn_unsupported(format, ...)                                                              \
	report("warning: " format " is not supported, and has no effect", __VA_ARGS__)
