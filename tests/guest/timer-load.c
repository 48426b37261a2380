/*
 * timer-load REPORT: a loop of short sleeps pinned to each CPU, which stalls if that CPU's timer is
 * lost. It also checks that the monotonic clock never steps back, whichever CPU reads it, and that
 * no sleep is interrupted.
 */
#include "load.h"

#include <time.h>

static struct report *report;

static void check_clock(long cpu)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static int64_t latest;
	struct timespec time;

	pthread_mutex_lock(&lock);
	clock_gettime(CLOCK_MONOTONIC, &time);
	int64_t now = time.tv_sec * 1000000000 + time.tv_nsec;
	if (now < latest)
		report_fault(report, "the clock stepped back %ld ns on CPU %ld", latest - now, cpu);
	latest = now;
	pthread_mutex_unlock(&lock);
}

static void *tick(void *argument)
{
	long cpu = (long)argument;

	while (!usleep(20000)) {
		check_clock(cpu);
		report->rounds[cpu]++;
	}
	report_fault(report, "sleeping on CPU %ld: %m", cpu);
}

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: timer-load REPORT");
	report = report_open(argv[1]);
	run_on_each_cpu(report, tick);
}
