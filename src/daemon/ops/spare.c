/* Other threads place orders and take spares. One thread, the keeper, makes and frees both. */
#include "daemon/ops/spare.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/give_way.h"
#include "daemon/vm/registry.h"
#include "net/netns.h"
#include "service/allocated.h"

/* For the orders that nobody has asked for. Families and sizes are counted apart. */
#define KEPT_NS (60 * NS_PER_S)
#define MAX_UNASKED 4
/* How soon a spare lets go of files that have been removed. */
#define REVIEW_NS (NS_PER_S / 2)

struct spare {
	struct new_vmm vmm;
	LIST_ENTRY(spare) link;
};

struct order {
	/* Constant. */
	struct shape shape;
	struct spare_source source; /* Zeros for spares that map nothing. */
	int dir;		    /* Has the files to map, or is negative. */
	bool is_asked;		    /* By spare_prewarm(). */
	bool with_links;
	char snapshot[NAME_SIZE]; /* That `clone` is of. */

	/* The keeper's. */
	struct premap *premap; /* Or NULL. */
	bool is_open;	       /* `premap` has been looked for. */
	struct mapping clone;  /* Of a clone to learn from, or zeros. */

	uint32_t wanted; /* At 0, the order is removed. */
	uint32_t count;
	uint64_t expires_at;
	bool awaits_clone; /* Its spare has gone to a clone, which will place the next order. */
	struct error failure;
	LIST_HEAD(, spare) spares;
	LIST_ENTRY(order) link;
};

static struct {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	struct waiters waiters; /* For the keeper's progress. */
	bool has_keeper;
	bool is_urgent;		   /* Somebody is waiting for the keeper. */
	LIST_HEAD(, order) orders; /* The newest first. */
} all = { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER };

struct spare_source spare_source(int parent, const char *name)
{
	struct stat dir = { 0 }, base = { 0 };
	auto_fd int fd = openat(parent, name, O_PATH | O_DIRECTORY | O_CLOEXEC);

	(void)fstat(fd, &dir);
	(void)fstatat(fd, FILE_RAM, &base, 0);
	return (struct spare_source){ dir.st_ino, base.st_ino };
}

static struct shape shape_of(const struct spec *spec)
{
	return (struct shape){ spec->cpus, spec->memory };
}

static bool same_shape(struct shape a, struct shape b)
{
	return a.cpus == b.cpus && a.memory == b.memory;
}

/* Under the lock. */
static struct new_vmm take(struct order *order, struct spare *spare)
{
	struct new_vmm vmm = spare->vmm;
	LIST_REMOVE(spare, link);
	free(spare);
	order->count--;
	return vmm;
}

/* 0 if its spares are of no use. Those that were asked for serve only their own source. */
static int rank(const struct order *order, struct shape shape, struct spare_source source)
{
	if (!order->count || !same_shape(order->shape, shape))
		return 0;
	if (order->is_asked)
		return order->wanted && order->source.dir == source.dir ? 4 : 0;
	return !order->source.base ? 2 : order->source.base == source.base ? 3 : 1;
}

static struct new_vmm take_best(struct shape shape, struct spare_source source)
{
	struct order *order, *best = NULL;

	hold(&all.lock);
	LIST_FOREACH (order, &all.orders, link)
		if (rank(order, shape, source) > (best ? rank(best, shape, source) : 0))
			best = order;
	if (!best)
		return NO_NEW_VMM;
	best->wanted -= best->is_asked;
	best->awaits_clone = !best->is_asked && source.base;
	if (!source.base)
		pthread_cond_signal(&all.changed);
	return take(best, LIST_FIRST(&best->spares));
}

int spare_take(const struct spec *spec, struct spare_source source, struct new_vmm *vmm,
	       struct error *err)
{
	*vmm = take_best(shape_of(spec), source);
	if (!process_has_exited(&vmm->process))
		return 0;
	new_vmm_discard(vmm);
	return new_vmm_start(vmm, shape_of(spec), err);
}

/* The keeper calls the functions from here to keep() under the lock. They drop it for slow work. */

/* Another order's premap may have the same files, and then knows which pages their clones touch. */
static void open_premap(struct order *order)
{
	struct premap *likely = NULL, *old = order->premap;
	const struct order *other;

	LIST_FOREACH (other, &all.orders, link)
		if (!likely && other->source.base == order->source.base)
			likely = other->premap;

	pthread_mutex_unlock(&all.lock);
	order->premap =
		order->dir < 0 ? NULL : premap_open(order->dir, order->shape.memory, likely);
	order->is_open = true;
	if (order->premap && order->clone.pid)
		premap_learn(order->premap, order->clone, order->snapshot);
	order->clone.pid = 0;
	premap_unref(&old);
	pthread_mutex_lock(&all.lock);
}

static bool any_is_hibernated(struct shape shape)
{
	auto_vm_list struct vm_list list = registry_all();

	for (size_t i = 0; i < list.count; i++) {
		hold(&list.vms[i]->lock);
		if (vm_is_hibernated(list.vms[i]) &&
		    same_shape(shape_of(&list.vms[i]->spec), shape))
			return true;
	}
	return false;
}

static void review(struct order *order)
{
	bool has_expired = !order->is_asked && now_ns() >= order->expires_at;
	if (has_expired)
		order->expires_at = now_ns() + KEPT_NS;

	pthread_mutex_unlock(&all.lock);
	order->is_open &= !(order->premap && frozen_is_removed(&order->premap->frozen));
	bool is_over = order->is_asked ? faccessat(order->dir, FILE_RAM, F_OK, 0) < 0
				       : has_expired && (order->dir >= 0 ||
							 !any_is_hibernated(order->shape));
	pthread_mutex_lock(&all.lock);

	order->awaits_clone = false;
	if (is_over)
		order->wanted = 0;
}

/* Returns whether there was a spare to discard, or the order itself has been. */
static bool discard_one(struct order *order)
{
	struct spare *spare;
	LIST_FOREACH (spare, &order->spares, link)
		if (order->count > order->wanted || spare->vmm.premap != order->premap)
			break;
	if (!spare && order->wanted)
		return false;

	struct new_vmm vmm = spare ? take(order, spare) : NO_NEW_VMM;
	bool is_done = !spare;
	if (is_done)
		LIST_REMOVE(order, link);
	pthread_mutex_unlock(&all.lock);
	new_vmm_discard(&vmm);
	if (is_done) {
		premap_unref(&order->premap);
		close_fd(&order->dir);
		free(order);
	}
	pthread_mutex_lock(&all.lock);
	return true;
}

static bool is_short(const struct order *order)
{
	return order->count < order->wanted && !order->awaits_clone && !order->failure.code;
}

static void add_one(struct order *order)
{
	struct error err;
	struct spare *spare = allocated(malloc(sizeof(*spare)));

	pthread_mutex_unlock(&all.lock);
	int result =
		new_vmm_prepare(&spare->vmm, order->shape, order->premap, order->with_links, &err);
	pthread_mutex_lock(&all.lock);
	if (result < 0) {
		order->failure = err;
		free(spare);
		return;
	}
	LIST_INSERT_HEAD(&order->spares, spare, link);
	order->count++;
}

/* Does one piece of work, and returns false if there was none. */
static bool work(void)
{
	struct order *order, *neediest = NULL;

	LIST_FOREACH (order, &all.orders, link) {
		if (order->wanted && !order->is_open) {
			open_premap(order);
			return true;
		}
	}
	LIST_FOREACH (order, &all.orders, link) {
		if (discard_one(order))
			return true;
		if (is_short(order) && (!neediest || order->count < neediest->count))
			neediest = order;
	}
	if (!neediest)
		return false;
	if (!neediest->is_asked)
		give_way(&all.changed, &all.lock, &all.is_urgent);
	if (is_short(neediest))
		add_one(neediest);
	return true;
}

/* An order that has no files to watch needs no review before it expires. */
static uint64_t next_review(uint64_t last)
{
	const struct order *order;
	uint64_t at = UINT64_MAX;

	LIST_FOREACH (order, &all.orders, link)
		at = MIN(at, order->dir >= 0 || order->awaits_clone ? last + REVIEW_NS
								    : order->expires_at);
	return at;
}

static void *keep(void *unused)
{
	struct order *order;
	uint64_t reviewed_at = now_ns();

	hold(&all.lock);
	for (; !LIST_EMPTY(&all.orders); waiters_wake(&all.waiters)) {
		if (now_ns() >= next_review(reviewed_at)) {
			LIST_FOREACH (order, &all.orders, link)
				review(order);
			reviewed_at = now_ns();
		} else if (!work()) {
			all.is_urgent = false;
			thread_wait_until(&all.changed, &all.lock, next_review(reviewed_at));
		}
	}
	all.has_keeper = all.is_urgent = false;
	pthread_cond_broadcast(&all.changed);
	return unused;
}

/* The rest are for other threads. */

/* Under the lock. Takes `draft.dir`. */
static struct order *place(struct order draft)
{
	struct order *order = allocated(malloc(sizeof(*order)));

	*order = draft;
	LIST_INSERT_HEAD(&all.orders, order, link);
	all.has_keeper = all.has_keeper || thread_start(keep, NULL, &order->failure) == 0;
	pthread_cond_signal(&all.changed);
	return order;
}

void spare_expect(struct vm *vm, bool is_clone)
{
	struct order draft = { shape_of(&vm->spec), .dir = -1, .wanted = 1,
			       .expires_at = now_ns() + KEPT_NS };
	if (host.has_no_spares)
		return;
	if (is_clone && vm->run.ram == RAM_BORROWED) {
		draft.dir = vm_open_dir(vm, &(struct error){ 0 });
		draft.source = spare_source(draft.dir, ".");
	}
	copy_text(draft.snapshot, vm->snapshot);
	if (vm->snapshot[0] && vm->spec.agent)
		draft.clone = (struct mapping){ vm->run.vmm.pid, vm->run.ram_address,
						vm->spec.memory / RAM_PAGE };

	struct order *order;
	size_t rivals = 0;
	hold(&all.lock);
	LIST_FOREACH (order, &all.orders, link) {
		if (order->is_asked || !order->wanted || (order->dir < 0) != (draft.dir < 0))
			continue;
		bool is_like = same_shape(order->shape, draft.shape) &&
			       order->source.base == draft.source.base;
		if (is_like && draft.dir < 0) {
			order->expires_at = draft.expires_at;
			order->awaits_clone = false;
			order->failure.code = 0;
			pthread_cond_signal(&all.changed);
			return;
		}
		order->wanted = !is_like && ++rivals < MAX_UNASKED;
	}
	place(draft);
}

/* Under the lock. */
static struct order *find_asked(struct spare_source source)
{
	struct order *order;
	LIST_FOREACH (order, &all.orders, link)
		if (order->is_asked && order->wanted && order->source.dir == source.dir)
			break;
	return order;
}

int spare_prewarm(int parent, const char *name, const struct spec *spec, uint32_t count,
		  struct error *err)
{
	auto_fd int dir = openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (dir < 0)
		return error_errno(err, "opening its directory");
	struct spare_source source = spare_source(dir, ".");

	hold(&all.lock);
	struct order *order = find_asked(source);
	if (!order && count > 0)
		order = place(
			(struct order){ shape_of(spec), source, take_fd(&dir), .is_asked = true,
					.with_links = spec->has_network && netns_check(err) == 0 });
	if (!order)
		return 0;
	order->wanted = count;
	if (all.has_keeper)
		order->failure.code = 0;
	all.is_urgent = true;
	pthread_cond_signal(&all.changed);

	int result = 0;
	while ((order = find_asked(source)) && is_short(order) && result >= 0)
		result = waiters_wait(&all.waiters, &all.lock, WAIT_UNLESS(cancel_fd), err);
	if (!order || order->count >= order->wanted)
		return order ? (int)order->wanted : 0;

	if (order->failure.code)
		*err = order->failure;
	order->wanted = 0;
	pthread_cond_signal(&all.changed);
	return error_result(err);
}

size_t spare_count(void)
{
	const struct order *order;
	size_t count = 0;

	hold(&all.lock);
	LIST_FOREACH (order, &all.orders, link)
		count += order->count;
	return count;
}

void spare_shut_down(void)
{
	struct order *order;

	hold(&all.lock);
	LIST_FOREACH (order, &all.orders, link)
		order->wanted = 0;
	all.is_urgent = true;
	pthread_cond_broadcast(&all.changed);
	while (all.has_keeper)
		pthread_cond_wait(&all.changed, &all.lock);
}
