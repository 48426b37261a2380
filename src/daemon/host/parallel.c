#include "daemon/host/parallel.h"

#include <pthread.h>

#include "base/util.h"
#include "daemon/host/operation.h"

#define MAX_THREADS 64
#define THREADS_PER_CPU 2

struct job {
	struct operation *operation;
	parallel_fn *run;
	void *context;
	size_t count;
	size_t next;
	bool failed;
	struct error *err; /* For the first to fail. */
};

static void *work(void *argument)
{
	struct job *job = argument;
	struct error err;

	operation_join(job->operation);
	while (!__atomic_load_n(&job->failed, __ATOMIC_RELAXED)) {
		size_t index = __atomic_fetch_add(&job->next, 1, __ATOMIC_RELAXED);
		if (index >= job->count)
			break;
		if (job->run(job->context, index, &err) < 0 &&
		    !__atomic_exchange_n(&job->failed, true, __ATOMIC_RELAXED))
			*job->err = err;
	}
	return NULL;
}

int parallel_for(size_t count, parallel_fn *run, void *context, struct error *err)
{
	struct job job = { operation_current(), run, context, count, .err = err };
	size_t wanted = count < 2 ? 1 : THREADS_PER_CPU * (size_t)sysconf(_SC_NPROCESSORS_ONLN);
	pthread_t helpers[MAX_THREADS];
	size_t started = 0;

	while (started + 1 < MIN(MIN(wanted, count), MAX_THREADS) &&
	       pthread_create(&helpers[started], NULL, work, &job) == 0)
		started++;
	work(&job);
	while (started > 0)
		pthread_join(helpers[--started], NULL);
	return job.failed ? error_result(err) : 0;
}
