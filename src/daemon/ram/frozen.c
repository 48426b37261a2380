#include "daemon/ram/frozen.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/cancel.h"
#include "base/io.h"
#include "daemon/host/host.h"
#include "daemon/host/spec.h"
#include "daemon/host/vmm_client.h"
#include "store/file_copy.h"
#include "store/seal.h"

#define FILE_NEW_MAP FILE_LAYER_MAP ".new"

struct layer_name layer_name(uint32_t layer)
{
	struct layer_name name;
	(void)snprintf(name.text, sizeof(name.text), "layer-%u", layer % LAYERS_MAX);
	return name;
}

void frozen_close(struct frozen *frozen)
{
	for (uint32_t i = 0; frozen->size && i < LAYERS_MAX; i++)
		close_fd(&frozen->layers[i]);
	close_fd(&frozen->base);
	layer_map_free(&frozen->map);
}

static int open_proved(struct frozen *frozen, uint32_t layer, struct error *err)
{
	struct layer_name name =
		layer == FROZEN_BASE ? (struct layer_name){ FILE_RAM } : layer_name(layer);
	int *fd = layer == FROZEN_BASE ? &frozen->base : &frozen->layers[layer];
	struct stat status;

	*fd = seal_open(frozen->dir, name.text, frozen->size, err);
	if (*fd < 0)
		return *fd;
	if (fstat(*fd, &status) < 0)
		return error_errno(err, "examining its %s file", name.text);
	frozen->inodes[layer] = status.st_ino;
	return seal_prove(*fd, name.text, err);
}

static int read_map(struct layer_map *map, int dir, uint64_t size, struct error *err)
{
	auto_fd int fd = seal_open(dir, FILE_LAYER_MAP, SEAL_ANY_SIZE, err);
	return fd < 0 ? fd : layer_map_read(map, fd, size / RAM_PAGE, err);
}

int frozen_open(struct frozen *frozen, int dir, uint64_t size, struct error *err)
{
	*frozen = (struct frozen){ .dir = dir, .size = size, .base = -1 };
	for (uint32_t i = 0; i < LAYERS_MAX; i++)
		frozen->layers[i] = -1;

	if (read_map(&frozen->map, dir, size, err) < 0 || open_proved(frozen, FROZEN_BASE, err) < 0)
		return error_result(err);

	for (uint32_t i = 0; i < LAYERS_MAX; i++)
		if (frozen->map.stored[i] && open_proved(frozen, i, err) < 0)
			return error_result(err);
	return 0;
}

int frozen_open_draft(struct frozen *frozen, struct draft_layer draft, uint64_t size,
		      struct error *err)
{
	struct layer_name name = layer_name(draft.layer);
	struct stat status;

	if (frozen_open(frozen, draft.dir, size, err) < 0)
		return error_result(err);
	frozen->layers[draft.layer] = openat(draft.dir, name.text, O_RDONLY | O_CLOEXEC);
	if (frozen->layers[draft.layer] < 0 || fstat(frozen->layers[draft.layer], &status) < 0)
		return error_errno(err, "opening its %s file", name.text);
	frozen->inodes[draft.layer] = status.st_ino;
	return layer_map_add(&frozen->map, draft.layer, draft.pages, size / RAM_PAGE, err);
}

bool frozen_is_same(const struct frozen *a, const struct frozen *b)
{
	return memcmp(a->inodes, b->inodes, sizeof(a->inodes)) == 0;
}

static bool is_unlinked(int fd)
{
	struct stat status;
	return fd >= 0 && fstat(fd, &status) == 0 && status.st_nlink == 0;
}

bool frozen_is_removed(const struct frozen *frozen)
{
	bool is_removed = is_unlinked(frozen->base);
	for (uint32_t i = 0; i < LAYERS_MAX; i++)
		is_removed |= is_unlinked(frozen->layers[i]);
	return is_removed;
}

static int link_file(const struct frozen *frozen, int dir, const char *name, struct error *err)
{
	if (linkat(frozen->dir, name, dir, name, 0) < 0)
		return error_errno(err, "sharing its %s file", name);
	return 0;
}

int frozen_flatten(const struct frozen *frozen, int target, const uint64_t *warm, struct error *err)
{
	enum fill_mode mode = host.store.reflink ? FILL_REFLINK_COMPACT : FILL_COPY;
	if (file_fill(frozen->base, target, mode, err) < 0)
		return error_wrap(err, "cloning its memory");

	/* Before patching, which would otherwise split these chunks into small folios. */
	for (uint64_t page = 0, pages = frozen->size / RAM_PAGE; warm && page < pages;) {
		struct working_set set = working_set_from_pages(warm, &page, pages);
		if (cancel_check(err) < 0)
			return error_result(err);
		working_set_prefetch(&set, target, frozen->size);
	}

	for (uint32_t i = 0; i < frozen->map.count; i++) {
		const struct layer_run *run = &frozen->map.runs[i];
		if (file_patch(frozen->layers[run->layer], target, run->first * RAM_PAGE,
			       run->pages * RAM_PAGE, err) < 0)
			return error_wrap(err, "copying its memory");
	}
	return 0;
}

int frozen_read(const struct frozen *frozen, char *bytes, size_t size, uint64_t offset)
{
	int result = pread_full(frozen->base, bytes, size, offset);

	for (uint64_t at = offset; result == 0 && at < offset + size; at += RAM_PAGE) {
		const struct layer_run *run =
			layer_map_find(&frozen->map, (uint32_t)(at / RAM_PAGE));
		if (run)
			result = pread_full(frozen->layers[run->layer], bytes + (at - offset),
					    RAM_PAGE, at);
	}
	return result;
}

int frozen_give(const struct frozen *frozen, int dir, enum ram_mode mode, struct error *err)
{
	if (mode == RAM_OWN) {
		auto_fd int ram = file_create(dir, FILE_RAM, frozen->size, err);
		return ram < 0 ? ram : frozen_flatten(frozen, ram, NULL, err);
	}

	for (uint32_t i = 0; i < LAYERS_MAX; i++)
		if (frozen->map.stored[i] && link_file(frozen, dir, layer_name(i).text, err) < 0)
			return error_result(err);
	if (link_file(frozen, dir, FILE_RAM, err) < 0)
		return error_result(err);
	return link_file(frozen, dir, FILE_LAYER_MAP, err);
}

static bool has_run(const struct frozen *had, const struct layer_run *run, ino_t inode)
{
	const struct layer_run *its = had ? layer_map_find(&had->map, run->first) : NULL;
	return its && had->inodes[its->layer] == inode &&
	       run->first + run->pages <= its->first + its->pages;
}

static int lend_layer(const struct frozen *frozen, uint32_t layer, const struct frozen *had,
		      int vmm, enum vmm_op op, struct error *err)
{
	const struct layer_run *run = frozen->map.runs, *end = run + frozen->map.count;
	struct vmm_call call = { .request.op = op };
	struct page_runs *batch = &call.request.runs;
	vmm_attach(&call, VMM_FD_RAM, frozen->layers[layer]);

	while (run < end) {
		for (batch->count = 0; run < end && batch->count < PAGE_RUNS_MAX; run++)
			if (run->layer == layer && !has_run(had, run, frozen->inodes[layer]))
				batch->list[batch->count++] =
					(struct page_run){ run->first, run->pages };
		if (batch->count && vmm_call(vmm, &call, NULL, err) < 0)
			return error_result(err);
	}
	return 0;
}

/* What `had` maps is of use only if every page that is to come from the base already does. */
int frozen_lend(const struct frozen *frozen, const struct frozen *had, int vmm, struct error *err)
{
	if (had && (had->inodes[FROZEN_BASE] != frozen->inodes[FROZEN_BASE] ||
		    !layer_map_covers(&frozen->map, &had->map)))
		had = NULL;

	if (!had && vmm_map_ram(vmm, frozen->base, RAM_BORROWED, err) < 0)
		return error_result(err);
	for (uint32_t i = 0; i < LAYERS_MAX; i++)
		if (frozen->map.stored[i] &&
		    lend_layer(frozen, i, had, vmm, VMM_MAP_LAYER, err) < 0)
			return error_result(err);
	return 0;
}

void frozen_lend_later(const struct frozen *frozen, uint32_t layer, int vmm)
{
	struct error ignored;
	struct vmm_call call = { .request.op = layer == FROZEN_BASE ? VMM_MAP_RAM_LATER
								    : VMM_MAP_LAYER_LATER };
	vmm_attach(&call, VMM_FD_RAM, frozen->base);

	/* An empty layer has no file. The VMM still learns that its history is good. */
	if (layer == FROZEN_BASE || !frozen->map.stored[layer])
		vmm_call(vmm, &call, NULL, &ignored);
	else
		lend_layer(frozen, layer, NULL, vmm, VMM_MAP_LAYER_LATER, &ignored);
}

void frozen_prefetch(const struct frozen *frozen, const struct working_set *set)
{
	for (uint32_t i = 0; i < frozen->map.count; i++) {
		const struct layer_run *run = &frozen->map.runs[i];
		uint64_t offset = run->first * RAM_PAGE, size = run->pages * RAM_PAGE;
		if (working_set_touches(set, offset, size))
			(void)posix_fadvise(frozen->layers[run->layer], (off_t)offset, (off_t)size,
					    POSIX_FADV_WILLNEED);
	}
	working_set_prefetch(set, frozen->base, frozen->size);
}

static int write_map(int dir, struct layer_map *map, bool durable, struct error *err)
{
	(void)unlinkat(dir, FILE_NEW_MAP, 0);
	auto_fd int fd = file_create(dir, FILE_NEW_MAP, 0, err);
	if (fd < 0 || layer_map_write(map, fd, err) < 0 || seal_file(fd, FILE_LAYER_MAP, err) < 0)
		return error_result(err);
	if ((durable && fsync(fd) < 0) || renameat(dir, FILE_NEW_MAP, dir, FILE_LAYER_MAP) < 0 ||
	    (durable && fsync(dir) < 0))
		return error_errno(err, "writing its layer map");
	return 0;
}

int frozen_write_map(int dir, struct layer_map *map, struct error *err)
{
	return write_map(dir, map, false, err);
}

int frozen_make(int dir, bool durable, struct error *err)
{
	auto_fd int ram = openat(dir, FILE_RAM, O_RDONLY | O_CLOEXEC);
	if (ram < 0)
		return error_errno(err, "opening its " FILE_RAM " file");
	if (seal_file(ram, FILE_RAM, err) < 0)
		return error_result(err);
	if (durable && fsync(ram) < 0)
		return error_errno(err, "syncing its " FILE_RAM " file");
	return write_map(dir, &(struct layer_map){ 0 }, durable, err);
}

void frozen_sweep(int dir, uint64_t size, bool all)
{
	struct error ignored;
	struct layer_map map = { 0 };

	(void)unlinkat(dir, FILE_NEW_BASE, 0);
	(void)unlinkat(dir, FILE_NEW_MAP, 0);
	if (all)
		(void)unlinkat(dir, FILE_LAYER_MAP, 0);
	else if (read_map(&map, dir, size, &ignored) < 0)
		return;

	for (uint32_t i = 0; i < LAYERS_MAX; i++)
		if (!map.stored[i])
			(void)unlinkat(dir, layer_name(i).text, 0);
	layer_map_free(&map);
}
