#include "vmm/remap.h"

#include <poll.h>
#include <sys/timerfd.h>

#include "base/bitmap.h"

/* The clone that has just been made needs the CPUs more. */
#define DELAY_MS 20
#define GAP_MS 1
/* Forks come in runs, and with a history the next need not search RAM for what has changed. */
#define HISTORY_MS 30000
#define STOP_NS (NS_PER_MS / 2)
#define STEP_PAGES 512

static void set_timer(const struct remap *remap, long ms)
{
	struct itimerspec once = { .it_value = { ms / 1000, ms % 1000 * (long)NS_PER_MS } };
	timerfd_settime(remap->timer.fd, 0, &once, NULL);
}

/* Returns whether there is more. A failure costs only the memory that stays private. */
static bool map_until(struct remap *remap, uint64_t deadline)
{
	struct guest_memory *memory = &remap->vmm->memory;
	uint64_t pages = memory->size / RAM_PAGE;
	struct error ignored;

	do {
		uint64_t first = bitmap_find(remap->pages, pages, remap->next, 0);
		if (first == pages)
			return false;
		remap->next = bitmap_find(remap->pages, MIN(pages, first + STEP_PAGES), first,
					  UINT64_MAX);
		struct page_run run = { (uint32_t)first, (uint32_t)(remap->next - first) };
		if (guest_memory_remap(memory, remap->fd, run, remap->is_base, &ignored) < 0)
			return false;
	} while (now_ns() < deadline);
	return true;
}

/* Returns whether there is more. */
static bool map_some(struct remap *remap)
{
	struct vmm *vmm = remap->vmm;
	struct error ignored;
	bool was_running = vmm->running;
	if (!remap->pages)
		return false;

	if (was_running)
		vmm_pause(vmm);
	bool has_more =
		vmm_gather_writes(vmm, &ignored) == 0 && map_until(remap, now_ns() + STOP_NS);
	if (was_running)
		vmm_resume(vmm);

	if (!has_more) {
		free(take_ptr(remap->pages));
		close_fd(&remap->fd);
	}
	return has_more;
}

static void on_timer(struct watch *watch, uint32_t events)
{
	(void)events;
	struct remap *remap = container_of(watch, struct remap, timer);
	bool had_work = remap->pages;

	if (map_some(remap)) {
		set_timer(remap, GAP_MS);
		return;
	}
	guest_memory_hide(&remap->vmm->memory);
	if (had_work)
		set_timer(remap, HISTORY_MS);
	else
		vmm_stop_tracking(remap->vmm);
}

int remap_init(struct remap *remap, struct vmm *vmm, int loop, struct error *err)
{
	*remap = (struct remap){
		.vmm = vmm,
		.timer = { timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), on_timer },
		.fd = -1,
	};
	if (remap->timer.fd < 0)
		return error_errno(err, "creating a timer");
	return loop_add(loop, &remap->timer, EPOLLIN | EPOLLET, err);
}

int remap_add(struct remap *remap, int *fd, const struct page_runs *runs, struct error *err)
{
	const struct guest_memory *memory = &remap->vmm->memory;
	uint64_t words = bitmap_words(memory->size, RAM_PAGE);

	if (guest_memory_check_layer(memory, *fd, runs ?: &(struct page_runs){ 0 }, err) < 0)
		return error_result(err);
	if (!remap->pages) {
		remap->pages = calloc(words, sizeof(*remap->pages));
		if (!remap->pages)
			return error_errno(err, "allocating a bitmap");
		remap->fd = take_fd(fd);
		remap->is_base = !runs;
		remap->next = 0;
		remap->vmm->has_history = true;
	}

	if (!runs)
		memset(remap->pages, 0xff, words * sizeof(*remap->pages));
	for (uint32_t i = 0; runs && i < runs->count; i++)
		bitmap_mark(remap->pages, 1, runs->list[i].first, runs->list[i].pages);
	return 0;
}

void remap_schedule(struct remap *remap)
{
	set_timer(remap, DELAY_MS);
}

void remap_finish(struct remap *remap)
{
	set_timer(remap, 0);
	while (map_some(remap)) {
		pthread_mutex_unlock(&remap->vmm->lock);
		poll(NULL, 0, GAP_MS);
		pthread_mutex_lock(&remap->vmm->lock);
	}
}
