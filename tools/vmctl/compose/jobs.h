/* Calls to the daemon: in order for one service, and side by side for all. */
#pragma once

#include <jansson.h>

/*
 * `jobs` is an object, in which each service has an array of steps. The functions that add one
 * return it, borrowed.
 */

/* Takes `params`. `done`, which may be NULL, is reported after the service's name. */
json_t *jobs_add_call(json_t *jobs, const char *service, const char *method, json_t *params,
		      const char *done);
/* Waits until every step of `other` is done, if it has any. */
void jobs_add_wait(json_t *jobs, const char *service, const char *other);
/* The same, and then until `vm` meets a condition of depends_on. */
void jobs_add_dependency(json_t *jobs, const char *service, const char *other,
			 const char *condition, const char *vm);

/*
 * After a failure, or an interruption that signals_catch() has caught, no further step begins, and
 * the result is FAILED. A second interruption kills vmctl.
 */
int jobs_run(json_t *jobs);
