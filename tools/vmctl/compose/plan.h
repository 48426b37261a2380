/* The calls that bring a project's VMs up to date. */
#pragma once

#include "project.h"

struct plan {
	struct project *project;
	char **names; /* The services that were asked for, if any. */
	bool force_recreate, no_recreate, remove_orphans;

	json_t *vms; /* As stack_vms() gives them. One is taken out once it has its place. */
	json_t *early, *jobs;
};

void plan_free(struct plan *plan);
#define auto_plan __attribute__((cleanup(plan_free)))

/* These return 0 or FAILED. This one looks at the stack as it is. */
int plan_begin(struct plan *plan);
/* Call it for each service in order. It gives the service its "vms", by the keys of their jobs. */
int plan_service(struct plan *plan, const char *name);
/* Makes the job `key` wait for what the service depends on. */
void plan_dependencies(const struct plan *plan, const char *key, const json_t *service);
int plan_run(struct plan *plan);
