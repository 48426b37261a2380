#include "base/thread.h"

#include "base/util.h"

#define STACK_SIZE (512 * KIB)

int thread_start(void *(*run)(void *argument), void *argument, struct error *err)
{
	pthread_t thread;
	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	int failure = pthread_create(&thread, &attributes, run, argument);
	pthread_attr_destroy(&attributes);

	errno = failure;
	return failure ? error_errno(err, "starting a thread") : 0;
}

void thread_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline)
{
	struct timespec until = { (time_t)(deadline / NS_PER_S), (long)(deadline % NS_PER_S) };
	pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &until);
}
