/* Commands that outlive the request that started them, and are known by their pids in the guest. */
#pragma once

#include "sandbox/model/leases.h"
#include "sandbox/util/helper.h"

/*
 * Each `body` is a checked one of the operation of that name in docs/openapi.yaml. After the first
 * two, the helper's last frame is HELPER_PROCESS. `cwd` is as the helper takes a path, and
 * `description` is what process_description() will give.
 */
int process_start(struct helper *helper, const struct lease *lease, const json_t *body,
		  const char *cwd, const json_t *description, struct error *err);
int process_follow(struct helper *helper, const struct lease *lease, json_int_t pid,
		   struct error *err);
int process_tell(const struct lease *lease, json_int_t pid, const json_t *body, struct error *err);

json_t *processes_list(const struct lease *lease, describe_fn *describe, struct error *err);

/* Of a HELPER_PROCESS: an object with "command", "env", "workdir" and "tag", if it has those. */
json_t *process_description(const struct helper *helper);

/* Of a HELPER_EXIT, as a shell would have it. */
json_int_t process_exit_code(const struct helper *helper);
