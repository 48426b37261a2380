#include "daemon/ram/premap.h"

#include <fcntl.h>

#include "base/bitmap.h"
#include "base/io.h"
#include "base/name.h"
#include "daemon/host/host.h"
#include "daemon/host/vmm_client.h"
#include "service/allocated.h"

#define FILE_TOUCHED "touched"

/* A clone is sampled at growing intervals, until it ends or has done more than start up. */
#define FIRST_SAMPLE_MS 10
#define LAST_SAMPLE_MS 640
#define MAX_WRITTEN (4 * MIB) /* The most that a wrong guess adds to a clone's memory. */
#define MAX_USED (128 * MIB)

struct premap *premap_open(int dir, uint64_t size, struct premap *likely)
{
	struct error ignored;
	struct premap *premap = allocated(calloc(1, sizeof(*premap)));

	premap->references = 1;
	int result = frozen_open(&premap->frozen, dir, size, &ignored);
	premap->frozen.dir = -1;
	if (result == 0 && !(likely && frozen_is_same(&premap->frozen, &likely->frozen)))
		return premap;
	premap_unref(&premap);
	return result == 0 ? premap_ref(likely) : NULL;
}

struct premap *premap_open_draft(struct draft_layer draft, uint64_t size, struct error *err)
{
	struct premap *premap = allocated(calloc(1, sizeof(*premap)));

	premap->references = 1;
	int result = frozen_open_draft(&premap->frozen, draft, size, err);
	premap->frozen.dir = -1;
	if (result < 0)
		premap_unref(&premap);
	return premap;
}

struct premap *premap_ref(struct premap *premap)
{
	if (premap)
		__atomic_add_fetch(&premap->references, 1, __ATOMIC_RELAXED);
	return premap;
}

void premap_unref(struct premap **pointer)
{
	struct premap *premap = take_ptr(*pointer);
	if (!premap || __atomic_sub_fetch(&premap->references, 1, __ATOMIC_ACQ_REL) > 0)
		return;
	frozen_close(&premap->frozen);
	free(premap->prefault);
	free(premap);
}

int premap_apply(const struct premap *premap, int vmm, struct error *err)
{
	const uint64_t *prefault = __atomic_load_n(&premap->prefault, __ATOMIC_ACQUIRE);
	uint64_t pages = premap->frozen.size / RAM_PAGE;
	struct vmm_call copy = { .request = { .op = VMM_PREFAULT, .for_writing = true } };
	struct vmm_call map = { .request.op = VMM_PREFAULT };

	if (frozen_lend(&premap->frozen, NULL, vmm, err) < 0 ||
	    (prefault &&
	     (vmm_call_runs(vmm, &copy, prefault, pages, err) < 0 ||
	      vmm_call_runs(vmm, &map, prefault + bitmap_words(pages, 1), pages, err) < 0)))
		return error_result(err);
	return 0;
}

static size_t sample_size(uint64_t pages)
{
	return 2 * bitmap_words(pages, 1) * sizeof(uint64_t);
}

struct premap *premap_open_learned(int snapshot, uint64_t size, struct premap *had)
{
	auto_fd int file = openat(snapshot, FILE_TOUCHED, O_RDONLY | O_CLOEXEC);
	if (had && !__atomic_load_n(&had->prefault, __ATOMIC_ACQUIRE))
		had = NULL;
	struct premap *premap = file < 0 ? NULL : premap_open(snapshot, size, had);

	if (premap && premap != had) {
		premap->prefault = allocated(malloc(sample_size(size / RAM_PAGE)));
		if (pread_full(file, premap->prefault, sample_size(size / RAM_PAGE), 0) == 0)
			return premap;
	}
	premap_unref(&premap);
	return NULL;
}

struct lesson {
	struct premap *premap;
	char path[NAME_SIZE + sizeof("/" FILE_TOUCHED)]; /* In snapshots/. */
};

/* The first to be saved stays. */
static bool save_sample(const char *path, const uint64_t *sample, uint64_t pages)
{
	if (faccessat(host.store.snapshots, path, F_OK, 0) == 0)
		return false;
	auto_fd int file = openat(host.store.tmp, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0400);
	return file >= 0 && write_full(file, sample, sample_size(pages)) == 0 &&
	       linkat(AT_FDCWD, fd_path(file, NULL).text, host.store.snapshots, path,
		      AT_SYMLINK_FOLLOW) == 0;
}

static void keep_sample(void *context, uint64_t *sample, uint64_t pages)
{
	auto_free struct lesson *lesson = context;

	if (sample)
		save_sample(lesson->path, sample, pages); /* It is only a hint. */
	__atomic_store_n(&lesson->premap->prefault, sample, __ATOMIC_RELEASE);
	__atomic_store_n(&lesson->premap->is_sampled, sample != NULL, __ATOMIC_RELEASE);
	premap_unref(&lesson->premap);
}

void premap_learn(struct premap *premap, struct mapping clone, const char *snapshot)
{
	if (clone.pages > MAX_SAMPLED_PAGES ||
	    __atomic_exchange_n(&premap->is_sampled, true, __ATOMIC_ACQ_REL))
		return;

	struct lesson *lesson = allocated(malloc(sizeof(*lesson)));
	lesson->premap = premap_ref(premap);
	(void)snprintf(lesson->path, sizeof(lesson->path), "%s/" FILE_TOUCHED, snapshot);
	pagemap_sample((struct sample_job){ clone, FIRST_SAMPLE_MS, LAST_SAMPLE_MS,
					    MAX_WRITTEN / RAM_PAGE, MAX_USED / RAM_PAGE,
					    keep_sample, lesson });
}
