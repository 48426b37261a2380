#include "vmm/remap.h"

#include <limits.h>
#include <sys/timerfd.h>

#include "base/bitmap.h"

/* With nothing to map. The clone that has just been made needs the CPUs more. */
#define DELAY_MS 20
/* Forks come in runs. Logging writes between them costs the guest its huge pages. */
#define QUIET_MS 3000
#define GAP_MS 1
#define RETRY_MS 100
#define STOP_NS (NS_PER_MS / 2)
#define STEP_PAGES (VM_MEMORY_ALIGN / RAM_PAGE)
/* A run that is passed over may keep a removed file mapped, so every so often none is. */
#define PASSES_PER_FULL_PASS 8

struct remap_file {
	LIST_ENTRY(remap_file) link;
	int fd;
	bool is_base;
	uint64_t next;	  /* The pages before this one are done. */
	uint64_t pages[]; /* A bitmap of those to map. */
};

static uint64_t page_count(const struct remap *remap)
{
	return remap->vmm->memory.size / RAM_PAGE;
}

static void drop(struct remap_file *file)
{
	LIST_REMOVE(file, link);
	close(file->fd);
	free(file);
}

/* Takes `pages` off the queues of `first` and of the files after it. */
static void forget(const struct remap *remap, struct remap_file *first, const uint64_t *pages)
{
	uint64_t count = page_count(remap);

	for (uint64_t i = 0; first && i < count / 64; i++)
		for (struct remap_file *file = first; pages[i] && file;
		     file = LIST_NEXT(file, link))
			file->pages[i] &= ~pages[i];
	for (struct remap_file *file = first, *next; file; file = next) {
		next = LIST_NEXT(file, link);
		if (bitmap_find(file->pages, count, file->next, 0) == count)
			drop(file);
	}
}

void remap_forget_dirty(struct remap *remap)
{
	remap->is_adding = false;
	forget(remap, LIST_FIRST(&remap->files), remap->vmm->memory.dirty);
}

void remap_forget_all(struct remap *remap)
{
	remap->is_adding = false;
	for (struct remap_file *file = LIST_FIRST(&remap->files), *next; file; file = next) {
		next = LIST_NEXT(file, link);
		drop(file);
	}
}

static void set_timer(const struct remap *remap, long ms)
{
	struct itimerspec once = { .it_value = { ms / 1000, ms % 1000 * (long)NS_PER_MS } };
	timerfd_settime(remap->timer.fd, 0, &once, NULL);
}

/* Mapping such a run would copy more pages than it frees, and the guest is still using them. */
static bool is_mostly_rewritten(const struct guest_memory *memory, struct page_run run)
{
	uint32_t rewritten = 0;
	for (uint32_t i = 0; i < run.pages; i++)
		rewritten += bitmap_test(memory->dirty, run.first + i);
	return 2 * rewritten > run.pages;
}

/* Returns whether the file has more. A failure costs only the memory that stays private. */
static bool map_until(const struct remap *remap, struct remap_file *file, uint64_t deadline)
{
	struct guest_memory *memory = &remap->vmm->memory;
	uint64_t pages = page_count(remap);
	bool maps_all = file->is_base || (remap->passes + 1) % PASSES_PER_FULL_PASS == 0;
	struct error ignored;

	do {
		uint64_t first = bitmap_find(file->pages, pages, file->next, 0);
		if (first == pages)
			return false;
		file->next =
			bitmap_find(file->pages, MIN(pages, first + STEP_PAGES), first, UINT64_MAX);
		struct page_run run = { (uint32_t)first, (uint32_t)(file->next - first) };
		if ((maps_all || !is_mostly_rewritten(memory, run)) &&
		    guest_memory_remap(memory, file->fd, run, file->is_base, &ignored) < 0)
			return false;
	} while (now_ns() < deadline);
	return true;
}

static int own_until(struct remap *remap, uint64_t deadline, struct error *err)
{
	do {
		struct page_run run = { remap->owned_pages, STEP_PAGES };
		if (guest_memory_own(&remap->vmm->memory, remap->own_fd, run, err) < 0)
			return error_result(err);
		remap->owned_pages += STEP_PAGES;
		if (remap->owned_pages == page_count(remap))
			close_fd(&remap->own_fd);
	} while (remap->own_fd >= 0 && now_ns() < deadline);
	return 0;
}

/*
 * Reading a large guest's dirty log takes all of STOP_NS. Such a stop maps for as long again, or
 * there would be a stop for each run. One that is slow by chance is made no longer.
 */
static uint64_t end_of_stop(struct remap *remap, uint64_t began)
{
	uint64_t now = now_ns(), least = MIN(now - began, remap->least_overhead_ns);

	remap->least_overhead_ns = least ?: now - began;
	return MAX(began + STOP_NS, now + least);
}

/* Stops the guest, and maps a part of the next file, or all of it. */
static int map_some(struct remap *remap, bool is_brief, struct error *err)
{
	struct vmm *vmm = remap->vmm;
	struct remap_file *file = LIST_FIRST(&remap->files);
	bool was_running = vmm->running;
	uint64_t began = now_ns();

	if (was_running)
		vmm_pause(vmm);
	int result = vmm_gather_writes(vmm, err);
	uint64_t deadline = is_brief ? end_of_stop(remap, began) : UINT64_MAX;
	if (!file)
		result = result ?: own_until(remap, deadline, err);
	bool is_done = file && (result < 0 || !map_until(remap, file, deadline));
	if (was_running)
		vmm_resume(vmm);

	if (is_done) {
		drop(file);
		remap->passes += LIST_EMPTY(&remap->files);
	}
	return result;
}

static void on_timer(struct watch *watch, uint32_t events)
{
	(void)events;
	struct remap *remap = container_of(watch, struct remap, timer);
	struct error ignored;

	remap->is_adding = false;
	if (LIST_EMPTY(&remap->files) && remap->own_fd < 0) {
		guest_memory_hide(&remap->vmm->memory);
		vmm_stop_tracking(remap->vmm);
	} else {
		bool failed = map_some(remap, true, &ignored) < 0;
		set_timer(remap, failed ? RETRY_MS : GAP_MS);
	}
}

int remap_init(struct remap *remap, struct vmm *vmm, int loop, struct error *err)
{
	*remap = (struct remap){ vmm,
				 { timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), on_timer },
				 .own_fd = -1 };
	if (remap->timer.fd < 0)
		return error_errno(err, "creating a timer");
	return loop_add(loop, &remap->timer, EPOLLIN | EPOLLET, err);
}

int remap_add(struct remap *remap, int *fd, const struct page_runs *runs, struct error *err)
{
	struct remap_file *file = LIST_FIRST(&remap->files);
	size_t size = page_count(remap) / CHAR_BIT;

	if (guest_memory_check_layer(&remap->vmm->memory, *fd, runs ?: &(struct page_runs){ 0 },
				     err) < 0)
		return error_result(err);
	if (!remap->is_adding) {
		if (!(file = calloc(1, sizeof(*file) + size)))
			return error_errno(err, "allocating a bitmap");
		file->fd = take_fd(fd);
		file->is_base = !runs;
		LIST_INSERT_HEAD(&remap->files, file, link);
		remap->is_adding = remap->vmm->has_history = true;
	}

	if (!runs)
		memset(file->pages, 0xff, size);
	for (uint32_t i = 0; runs && i < runs->count; i++)
		bitmap_mark(file->pages, 1, runs->list[i].first, runs->list[i].pages);
	forget(remap, LIST_NEXT(file, link), file->pages);
	return 0;
}

int remap_own(struct remap *remap, int *fd, struct error *err)
{
	if (guest_memory_check_layer(&remap->vmm->memory, *fd, &(struct page_runs){ 0 }, err) < 0)
		return error_result(err);
	remap->own_fd = take_fd(fd);
	remap->owned_pages = 0;
	remap->vmm->memory.mode = RAM_OWN;
	return 0;
}

int remap_finish_owning(struct remap *remap, struct error *err)
{
	return remap->own_fd < 0 ? 0 : map_some(remap, false, err);
}

void remap_schedule(struct remap *remap)
{
	remap->least_overhead_ns = 0;
	set_timer(remap, LIST_EMPTY(&remap->files) ? DELAY_MS : QUIET_MS);
}

void remap_postpone(struct remap *remap)
{
	set_timer(remap, 0);
}
