/*
 * await-rounds REPORT...: waits until every worker of each load has done one whole round that began
 * after this call. Fails, saying why, if a load has seen a fault or a worker is stuck.
 */
#include "load.h"

#include <time.h>

#define DEADLINE_SECONDS 90

static time_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec;
}

/* Sleeps briefly, and tells whether to go on waiting. */
static int keep_waiting(const char *path, const struct report *report, time_t deadline)
{
	if (report->failed)
		errx(1, "%s: %s", path, report->fault);
	usleep(20000);
	return now() < deadline;
}

static void await_rounds(const char *path)
{
	const struct report *report = report_open(path);
	time_t deadline = now() + DEADLINE_SECONDS;
	unsigned long before[MAX_WORKERS];

	while (!report->workers)
		if (!keep_waiting(path, report, deadline))
			errx(1, "%s: the load has not started", path);

	for (unsigned i = 0; i < MAX_WORKERS; i++)
		before[i] = report->rounds[i];
	/* Two, because the first was already under way. */
	for (unsigned i = 0; i < report->workers; i++)
		while (report->rounds[i] < before[i] + 2)
			if (!keep_waiting(path, report, deadline))
				errx(1, "%s: worker %u is stuck in round %lu", path, i,
				     (unsigned long)report->rounds[i]);
	if (report->failed)
		errx(1, "%s: %s", path, report->fault);
}

int main(int argc, char **argv)
{
	if (argc < 2)
		errx(2, "usage: await-rounds REPORT...");
	for (int i = 1; i < argc; i++)
		await_rounds(argv[i]);
	return 0;
}
