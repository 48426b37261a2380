#include "base/demand.h"

#include <fcntl.h>

#include "base/io.h"

#define MAX_FORECAST 128
#define FIRST_LOOK_NS (5 * NS_PER_MS)
#define PATIENCE_NS (3 * NS_PER_S)

static uint32_t size_of(struct peak peak)
{
	return now_ns() < peak.at + DEMAND_KEPT_NS ? peak.size : 0;
}

static void raise_to(struct peak *peak, uint32_t size)
{
	if (size >= size_of(*peak))
		*peak = (struct peak){ size, now_ns() };
}

void demand_begin(struct demand *demand)
{
	demand->in_progress++;
	demand->burst = MIN(MAX(demand->burst, demand->in_progress), MAX_FORECAST);
	demand->last_at = now_ns();
}

void demand_end(struct demand *demand)
{
	demand->last_at = now_ns();
	if (--demand->in_progress > 0)
		return;
	uint32_t largest = size_of(demand->largest);
	raise_to(&demand->repeated, MIN(demand->burst, largest));
	raise_to(&demand->largest, demand->burst);
	demand->burst = 0;
}

bool demand_is_recent(const struct demand *demand)
{
	return demand->last_at && now_ns() < demand->last_at + DEMAND_KEPT_NS;
}

uint32_t demand_forecast(const struct demand *demand)
{
	return size_of(demand->repeated) ?: 1;
}

/* The fourth field is RUNNING/ALL threads, and this one is running. */
static bool has_idle_cpu(int loadavg)
{
	char text[128];
	const char *slash = pread_text(loadavg, text, sizeof(text)) ? strchr(text, '/') : NULL;
	const char *running = slash ? memrchr(text, ' ', (size_t)(slash - text)) : NULL;
	return !running || strtol(running, NULL, 10) <= sysconf(_SC_NPROCESSORS_ONLN);
}

void demand_give_way(pthread_cond_t *changed, pthread_mutex_t *lock, const bool *is_over)
{
	auto_fd int loadavg = open("/proc/loadavg", O_RDONLY | O_CLOEXEC);
	uint64_t began = now_ns();

	for (uint64_t wait = FIRST_LOOK_NS; wait < PATIENCE_NS && !*is_over;
	     wait += FIRST_LOOK_NS + wait / 8) {
		while (now_ns() < began + wait && !*is_over)
			thread_wait_until(changed, lock, began + wait);
		if (has_idle_cpu(loadavg))
			return;
	}
}
