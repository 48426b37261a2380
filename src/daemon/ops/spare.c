#include "daemon/ops/spare.h"

#include <sys/socket.h>

#include "base/demand.h"
#include "daemon/host/host.h"
#include "daemon/host/jail.h"
#include "daemon/host/vmm_client.h"
#include "daemon/vm/registry.h"
#include "net/pool.h"

/* How soon a spare lets go of files that have been removed. */
#define CHECK_NS (NS_PER_S / 2)

#define NO_NEW_VMM ((struct new_vmm){ .process = NO_PROCESS, .socket = -1 })

struct shape {
	uint32_t cpus;
	uint64_t memory;
};

struct spare {
	struct new_vmm vmm;
	struct shape shape;
	LIST_ENTRY(spare) link;
};

/* The VM that spares are to resemble. */
struct model {
	struct shape shape; /* Zero for none. */
	int dir;	    /* Of a running borrower, or negative. */
	pid_t pid;	    /* If it is Linux, fresh from a snapshot; or 0. */
	uint64_t address;
};

#define NO_MODEL ((struct model){ .dir = -1 })

static struct {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	bool has_keeper;
	bool is_over;
	struct model news; /* For the keeper to take. */
	struct demand demand;
	LIST_HEAD(, spare) list; /* The newest first. */
} spares = { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, .news.dir = -1 };

/* What the keeper is making. */
struct order {
	struct shape shape;
	struct premap *premap; /* Or NULL. */
	uint64_t expires_at;
	bool has_failed;
};

static struct shape shape_of(const struct spec *spec)
{
	return (struct shape){ spec->cpus, spec->memory };
}

static bool same_shape(struct shape a, struct shape b)
{
	return a.cpus == b.cpus && a.memory == b.memory;
}

static void discard(struct new_vmm *vmm)
{
	jail_end(&vmm->process);
	close_fd(&vmm->socket);
	premap_unref(&vmm->premap);
}

static int start(struct shape shape, struct new_vmm *vmm, struct error *err)
{
	int pair[2];
	auto_fd int kvm = host_open_kvm(err);
	auto_fd int program = kvm < 0 ? kvm : host_open_program(PROGRAM_VMM, err);
	if (program < 0)
		return program;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return error_errno(err, "making a socket");
	auto_fd int theirs = pair[1];
	*vmm = (struct new_vmm){ NO_PROCESS, pair[0] };

	struct vmm_call call = {
		.request = { .op = VMM_CREATE, .cpus = shape.cpus, .memory = shape.memory },
	};
	vmm_attach(&call, VMM_FD_KVM, kvm);
	if (vmm_send(vmm->socket, &call, err) < 0 ||
	    jail_spawn(&vmm->process, program, PROGRAM_VMM, theirs, err) < 0) {
		discard(vmm);
		return error_result(err);
	}
	return 0;
}

/* Under the lock. */
static struct new_vmm take(struct spare *spare)
{
	struct new_vmm vmm = spare->vmm;
	LIST_REMOVE(spare, link);
	free(spare);
	return vmm;
}

int spare_take(const struct spec *spec, struct new_vmm *vmm, struct error *err)
{
	struct shape shape = shape_of(spec);

	pthread_mutex_lock(&spares.lock);
	struct spare *spare = LIST_FIRST(&spares.list);
	*vmm = spare && same_shape(spare->shape, shape) ? take(spare) : NO_NEW_VMM;
	/* Clones announce their successors themselves, and a wake does not. */
	if (!demand_is_recent(&spares.demand))
		pthread_cond_signal(&spares.changed);
	pthread_mutex_unlock(&spares.lock);

	if (!process_has_exited(&vmm->process))
		return 0;
	discard(vmm);
	return start(shape, vmm, err);
}

static bool is_stale(const struct premap *premap)
{
	return premap && frozen_is_removed(&premap->frozen);
}

/* The keeper calls each of the functions below under the lock, which they drop for slow work. */

static void take_news(struct order *order)
{
	struct model model = spares.news;
	struct premap *old = order->premap;
	spares.news = NO_MODEL;

	pthread_mutex_unlock(&spares.lock);
	order->shape = model.shape;
	order->premap = model.dir < 0 ? NULL : premap_open(model.dir, model.shape.memory, old);
	order->expires_at = now_ns() + DEMAND_KEPT_NS;
	order->has_failed = false;
	if (order->premap && model.pid)
		premap_learn(order->premap, (struct mapping){ model.pid, model.address,
							      model.shape.memory / RAM_PAGE });
	premap_unref(&old);
	close_fd(&model.dir);
	pthread_mutex_lock(&spares.lock);
}

/* The last close of a removed file frees its blocks, which takes time. */
static void drop_premap(struct order *order)
{
	pthread_mutex_unlock(&spares.lock);
	premap_unref(&order->premap);
	pthread_mutex_lock(&spares.lock);
}

/* Nothing has been cloned for a while. */
static void turn_to_sleepers(struct order *order)
{
	pthread_mutex_unlock(&spares.lock);
	premap_unref(&order->premap);
	order->shape = (struct shape){ 0 };
	order->expires_at = now_ns() + DEMAND_KEPT_NS;

	struct vm_list all = registry_all();
	for (size_t i = 0; i < all.count; i++) {
		hold(&all.vms[i]->lock);
		if (vm_is_hibernated(all.vms[i]))
			order->shape = shape_of(&all.vms[i]->spec);
	}
	vm_list_free(&all);
	pthread_mutex_lock(&spares.lock);
}

/* Returns whether there was one to discard. Otherwise it has counted them. */
static bool discard_one(const struct order *order, uint32_t *count)
{
	/* When many are wanted, one that is a layer behind is not worth remaking. */
	bool wants_one = demand_forecast(&spares.demand) == 1;
	struct spare *spare;

	*count = 0;
	LIST_FOREACH (spare, &spares.list, link) {
		if (spares.is_over || !same_shape(spare->shape, order->shape) ||
		    is_stale(spare->vmm.premap) ||
		    (wants_one && (*count > 0 || spare->vmm.premap != order->premap)))
			break;
		++*count;
	}
	if (!spare)
		return false;

	struct new_vmm vmm = take(spare);
	pthread_mutex_unlock(&spares.lock);
	discard(&vmm);
	pthread_mutex_lock(&spares.lock);
	return true;
}

static int prepare(const struct order *order, struct new_vmm *vmm, struct error *err)
{
	if (start(order->shape, vmm, err) < 0)
		return error_result(err);
	vmm->has_answered = true;
	vmm->premap = premap_ref(order->premap);
	if (vmm_receive(vmm->socket, NULL, err) < 0 ||
	    (vmm->premap && premap_apply(vmm->premap, vmm->socket, err) < 0)) {
		discard(vmm);
		return error_result(err);
	}
	return 0;
}

static void add_one(struct order *order)
{
	struct error ignored; /* The next clone meets the same failure, and reports it. */

	demand_give_way(&spares.changed, &spares.lock, &spares.is_over);
	if (spares.is_over)
		return;
	if (spares.news.shape.cpus)
		take_news(order);

	struct spare *spare = malloc(sizeof(*spare));
	pthread_mutex_unlock(&spares.lock);
	order->has_failed = !spare || prepare(order, &spare->vmm, &ignored) < 0;
	pthread_mutex_lock(&spares.lock);

	if (order->has_failed) {
		free(spare);
		return;
	}
	spare->shape = order->shape;
	LIST_INSERT_HEAD(&spares.list, spare, link);
}

static void *keep(void *unused)
{
	struct order order = { 0 };
	uint32_t count;

	pthread_mutex_lock(&spares.lock);
	for (;;) {
		if (spares.news.shape.cpus)
			take_news(&order);
		else if (order.shape.cpus && now_ns() >= order.expires_at)
			turn_to_sleepers(&order);
		else if (order.premap &&
			 (is_stale(order.premap) || !demand_is_recent(&spares.demand)))
			drop_premap(&order);
		else if (discard_one(&order, &count))
			continue;
		else if (spares.is_over || !order.shape.cpus)
			break;
		else if (count < demand_forecast(&spares.demand) && !order.has_failed)
			add_one(&order);
		else
			thread_wait_until(&spares.changed, &spares.lock,
					  demand_is_recent(&spares.demand) ? now_ns() + CHECK_NS
									   : order.expires_at);
	}
	spares.has_keeper = false;
	pthread_cond_broadcast(&spares.changed);
	pthread_mutex_unlock(&spares.lock);
	premap_unref(&order.premap);
	return unused;
}

void spare_expect(struct vm *vm, bool is_clone)
{
	struct error ignored;
	struct model model = { shape_of(&vm->spec), -1, 0, vm->run.ram_address };

	if (is_clone && vm->run.ram == RAM_BORROWED)
		model.dir = vm_open_dir(vm, &ignored);
	if (is_clone && vm->snapshot[0] && vm->spec.agent)
		model.pid = vm->run.vmm.pid;

	pthread_mutex_lock(&spares.lock);
	/* Clones are likelier than a wake, while they keep coming. */
	if (is_clone || !spares.has_keeper || !demand_is_recent(&spares.demand)) {
		struct model replaced = spares.news;
		spares.news = model;
		model = replaced;
	}
	if (!spares.has_keeper)
		spares.has_keeper = thread_start(keep, NULL, &ignored) == 0;
	pthread_mutex_unlock(&spares.lock);
	pthread_cond_signal(&spares.changed);
	close_fd(&model.dir);
}

void spare_begin_clone(void)
{
	hold(&spares.lock);
	demand_begin(&spares.demand);
}

void spare_end_clone(bool has_network)
{
	pthread_mutex_lock(&spares.lock);
	demand_end(&spares.demand);
	struct demand demand = spares.demand;
	pthread_mutex_unlock(&spares.lock);

	if (demand.in_progress > 0)
		return;
	pthread_cond_signal(&spares.changed);
	if (has_network)
		pool_expect(demand_forecast(&demand), demand.repeated.at + DEMAND_KEPT_NS);
}

size_t spare_count(void)
{
	const struct spare *spare;
	size_t count = 0;

	hold(&spares.lock);
	LIST_FOREACH (spare, &spares.list, link)
		count++;
	return count;
}

void spare_shut_down(void)
{
	pthread_mutex_lock(&spares.lock);
	spares.is_over = true;
	pthread_cond_broadcast(&spares.changed);
	while (spares.has_keeper)
		pthread_cond_wait(&spares.changed, &spares.lock);
	pthread_mutex_unlock(&spares.lock);
}
