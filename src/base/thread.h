/* Detached threads, and helpers for their locks. */
#pragma once

#include <pthread.h>
#include <stdint.h>

#include "base/error.h"

int thread_start(void *(*run)(void *argument), void *argument, struct error *err);

/* As pthread_cond_wait(), until `deadline` at the latest, which is a now_ns() time. */
void thread_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline);

static inline void unlock_at_end(pthread_mutex_t **mutex)
{
	pthread_mutex_unlock(*mutex);
}

/* Holds a mutex to the end of the block. */
/* NOLINTBEGIN(bugprone-macro-parentheses): it is a declaration. */
#define hold(mutex)                                                                                \
	__attribute__((cleanup(unlock_at_end), unused)) pthread_mutex_t *held_ =                   \
		(pthread_mutex_lock(mutex), (mutex))
/* NOLINTEND(bugprone-macro-parentheses) */
