#include "daemon/ram/primer.h"

#include <poll.h>

#include "base/bitmap.h"
#include "base/thread.h"
#include "daemon/host/vmm_client.h"
#include "daemon/ram/pagemap.h"

/* A clone is looked at ever more seldom, until it ends or has done more than start. */
#define FIRST_LOOK_MS 10
#define LAST_LOOK_MS 640
/* The first is the most that a wrong guess adds to a clone's memory. */
#define MAX_WRITTEN (4 * MIB)
#define MAX_USED (128 * MIB)
#define MAX_WATCHED (16 * GIB)

struct primer *primer_open(int dir, uint64_t size, struct primer *likely)
{
	struct error ignored;
	struct primer *primer = calloc(1, sizeof(*primer));
	if (!primer)
		return NULL;

	primer->references = 1;
	int result = frozen_open(&primer->frozen, dir, size, &ignored);
	primer->frozen.dir = -1;
	if (result == 0 && !(likely && frozen_is_same(&primer->frozen, &likely->frozen)))
		return primer;
	primer_unref(&primer);
	return result == 0 ? primer_ref(likely) : NULL;
}

struct primer *primer_ref(struct primer *primer)
{
	if (primer)
		__atomic_add_fetch(&primer->references, 1, __ATOMIC_RELAXED);
	return primer;
}

void primer_unref(struct primer **pointer)
{
	struct primer *primer = take_ptr(*pointer);
	if (!primer || __atomic_sub_fetch(&primer->references, 1, __ATOMIC_ACQ_REL) > 0)
		return;
	frozen_close(&primer->frozen);
	free(primer->habits);
	free(primer);
}

int primer_apply(const struct primer *primer, int vmm, struct error *err)
{
	const uint64_t *habits = __atomic_load_n(&primer->habits, __ATOMIC_ACQUIRE);
	uint64_t pages = primer->frozen.size / RAM_PAGE;
	struct vmm_call copy = { .request = { .op = VMM_PREFAULT, .for_writing = true } };
	struct vmm_call map = { .request.op = VMM_PREFAULT };

	if (frozen_lend(&primer->frozen, NULL, vmm, err) < 0 ||
	    (habits && (vmm_call_runs(vmm, &copy, habits, pages, err) < 0 ||
			vmm_call_runs(vmm, &map, habits + bitmap_words(pages, 1), pages, err) < 0)))
		return error_result(err);
	return 0;
}

struct lesson {
	struct primer *primer;
	int pagemap;
	uint64_t address;
};

static uint64_t *look(const struct lesson *lesson)
{
	struct error ignored;
	uint64_t pages = lesson->primer->frozen.size / RAM_PAGE, words = bitmap_words(pages, 1);
	auto_free uint64_t *habits = calloc(2 * words, sizeof(*habits));

	if (!habits ||
	    pagemap_mark(lesson->pagemap, lesson->address, pages, habits, habits + words,
			 &ignored) < 0 ||
	    bitmap_count(habits, words) > MAX_WRITTEN / RAM_PAGE ||
	    bitmap_count(habits + words, words) > MAX_USED / RAM_PAGE)
		return NULL;
	return take_ptr(habits);
}

static void *learn(void *argument)
{
	auto_free struct lesson *lesson = argument;
	uint64_t *habits = NULL;

	for (int ms = FIRST_LOOK_MS; ms <= LAST_LOOK_MS; ms *= 2) {
		poll(NULL, 0, ms);
		uint64_t *more = look(lesson);
		if (!more)
			break;
		free(habits);
		habits = more;
	}
	__atomic_store_n(&lesson->primer->habits, habits, __ATOMIC_RELEASE);
	__atomic_store_n(&lesson->primer->is_learning, habits != NULL, __ATOMIC_RELEASE);
	close(lesson->pagemap);
	primer_unref(&lesson->primer);
	return NULL;
}

void primer_learn(struct primer *primer, pid_t pid, uint64_t address)
{
	struct error ignored; /* Clones then take their own faults. */
	if (primer->frozen.size > MAX_WATCHED ||
	    __atomic_exchange_n(&primer->is_learning, true, __ATOMIC_ACQ_REL))
		return;

	struct lesson *lesson = malloc(sizeof(*lesson));
	if (!lesson)
		return;
	*lesson = (struct lesson){ primer_ref(primer), pagemap_open(pid, &ignored), address };
	if (thread_start(learn, lesson, &ignored) == 0)
		return;
	close_fd(&lesson->pagemap);
	primer_unref(&lesson->primer);
	free(lesson);
}
