#include "base/give_way.h"

#include <fcntl.h>

#include "base/io.h"
#include "base/thread.h"
#include "base/util.h"

#define FIRST_LOOK_NS (5 * NS_PER_MS)
#define PATIENCE_NS (3 * NS_PER_S)

/* The fourth field is RUNNING/ALL threads, and this one is running. */
static bool has_idle_cpu(int loadavg)
{
	char text[128];
	const char *slash = pread_text(loadavg, text, sizeof(text)) ? strchr(text, '/') : NULL;
	const char *running = slash ? memrchr(text, ' ', (size_t)(slash - text)) : NULL;
	return !running || strtol(running, NULL, 10) <= sysconf(_SC_NPROCESSORS_ONLN);
}

void give_way(pthread_cond_t *changed, pthread_mutex_t *lock, const bool *is_over)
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
