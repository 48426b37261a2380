#include "base/demand.h"

#include <fcntl.h>
#include <poll.h>

#include "base/io.h"

#define BURST_GAP_NS (250 * NS_PER_MS)
#define MAX_FORECAST 128
#define LOOK_MS 5
#define MAX_LOOKS 50

bool demand_is_recent(const struct demand *demand)
{
	return now_ns() < demand->last_at + DEMAND_KEPT_NS;
}

void demand_note(struct demand *demand)
{
	if (now_ns() > demand->last_at + BURST_GAP_NS) {
		demand->previous = demand_is_recent(demand) ? demand->burst : 0;
		demand->burst = 0;
	}
	demand->burst = MIN(demand->burst + 1, MAX_FORECAST);
	demand->last_at = now_ns();
}

uint32_t demand_forecast(const struct demand *demand, uint32_t usual)
{
	return MAX(usual, demand_is_recent(demand) ? MIN(demand->burst, demand->previous) : 0);
}

/* The fourth field is RUNNING/ALL threads, and this one is running. */
static bool has_idle_cpu(int loadavg)
{
	char text[128];
	const char *slash = pread_text(loadavg, text, sizeof(text)) ? strchr(text, '/') : NULL;
	const char *running = slash ? memrchr(text, ' ', (size_t)(slash - text)) : NULL;
	return !running || strtol(running, NULL, 10) <= sysconf(_SC_NPROCESSORS_ONLN);
}

void demand_give_way(void)
{
	auto_fd int loadavg = open("/proc/loadavg", O_RDONLY | O_CLOEXEC);
	int looks = 0;
	do
		poll(NULL, 0, LOOK_MS);
	while (++looks < MAX_LOOKS && !has_idle_cpu(loadavg));
}
