/* Threads that nobody joins. */
#pragma once

#include <pthread.h>
#include <stdint.h>

#include "base/error.h"

int thread_start(void *(*run)(void *argument), void *argument, struct error *err);

/* As pthread_cond_wait(), until `deadline` at the latest, which is a now_ns() time. */
void thread_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline);
