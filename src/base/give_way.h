/* Delays background work, so that the request that has just been served gets the CPUs first. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

/*
 * Waits a few milliseconds, and then up to some seconds for as long as no CPU is idle. The caller
 * holds `lock`. The wait is on the condition `changed`, and ends early once `*is_over` is true.
 */
void give_way(pthread_cond_t *changed, pthread_mutex_t *lock, const bool *is_over);
