#include "daemon/ops/spare.h"

#include <sys/socket.h>

#include "base/demand.h"
#include "daemon/host/host.h"
#include "daemon/host/jail.h"
#include "daemon/host/vmm_client.h"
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
	struct daemon *daemon;
	struct shape shape;
	struct primer *primer; /* Or NULL. */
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
	primer_unref(&vmm->primer);
}

static int start(const struct daemon *daemon, struct shape shape, struct new_vmm *vmm,
		 struct error *err)
{
	int pair[2];
	auto_fd int kvm = host_open_kvm(err);
	auto_fd int program = kvm < 0 ? kvm : host_open_program(daemon, PROGRAM_VMM, err);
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

int spare_take(const struct daemon *daemon, const struct spec *spec, struct new_vmm *vmm,
	       struct error *err)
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
	return start(daemon, shape, vmm, err);
}

static bool is_stale(const struct primer *primer)
{
	return primer && frozen_is_removed(&primer->frozen);
}

/* The keeper's steps are each under the lock, which they drop meanwhile. */

static void take_news(struct order *order)
{
	struct model model = spares.news;
	struct primer *old = order->primer;
	spares.news = NO_MODEL;

	pthread_mutex_unlock(&spares.lock);
	order->shape = model.shape;
	order->primer = model.dir < 0 ? NULL : primer_open(model.dir, model.shape.memory, old);
	order->expires_at = now_ns() + DEMAND_KEPT_NS;
	order->has_failed = false;
	if (order->primer && model.pid)
		primer_learn(order->primer, model.pid, model.address);
	primer_unref(&old);
	close_fd(&model.dir);
	pthread_mutex_lock(&spares.lock);
}

/* Nothing has been cloned for a while. */
static void turn_to_sleepers(struct order *order)
{
	const struct vm *vm;

	pthread_mutex_unlock(&spares.lock);
	primer_unref(&order->primer);
	order->shape = (struct shape){ 0 };
	order->expires_at = now_ns() + DEMAND_KEPT_NS;
	pthread_mutex_lock(&order->daemon->lock);
	TAILQ_FOREACH (vm, &order->daemon->vms, link)
		if (vm->run.state == VM_HIBERNATED)
			order->shape = shape_of(&vm->spec);
	pthread_mutex_unlock(&order->daemon->lock);
	pthread_mutex_lock(&spares.lock);
}

/* Returns whether there was one to discard. Otherwise it has counted them. */
static bool discard_one(const struct order *order, uint32_t *count)
{
	/* Of many, those that are a layer behind are still worth more than it takes to remake them.
	 */
	bool wants_one = demand_forecast(&spares.demand) == 1;
	struct spare *spare;

	*count = 0;
	LIST_FOREACH (spare, &spares.list, link) {
		if (spares.is_over || !same_shape(spare->shape, order->shape) ||
		    is_stale(spare->vmm.primer) ||
		    (wants_one && (*count > 0 || spare->vmm.primer != order->primer)))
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
	if (start(order->daemon, order->shape, vmm, err) < 0)
		return error_result(err);
	vmm->has_answered = true;
	vmm->primer = primer_ref(order->primer);
	if (vmm_receive(vmm->socket, NULL, err) < 0 ||
	    (vmm->primer && primer_apply(vmm->primer, vmm->socket, err) < 0)) {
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

static void *keep(void *daemon)
{
	struct order order = { daemon };
	uint32_t count;

	pthread_mutex_lock(&spares.lock);
	for (;;) {
		if (spares.news.shape.cpus)
			take_news(&order);
		else if (order.shape.cpus && now_ns() >= order.expires_at)
			turn_to_sleepers(&order);
		else if (order.primer &&
			 (is_stale(order.primer) || !demand_is_recent(&spares.demand)))
			primer_unref(&order.primer);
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
	primer_unref(&order.primer);
	spares.has_keeper = false;
	pthread_cond_broadcast(&spares.changed);
	pthread_mutex_unlock(&spares.lock);
	return NULL;
}

void spare_expect(struct vm *vm)
{
	struct error ignored;
	struct model model = { shape_of(&vm->spec), -1, 0, vm->run.ram_address };
	bool is_clone = vm_is_live(vm);

	if (is_clone && vm->run.ram == RAM_BORROWED)
		model.dir = vm_open_dir(vm, &ignored);
	if (is_clone && vm->snapshot[0] && vm->spec.agent)
		model.pid = vm->run.vmm.pid;

	pthread_mutex_lock(&spares.lock);
	/* Clones are likelier than a wake, while they keep coming. */
	if (is_clone || !spares.has_keeper || !demand_is_recent(&spares.demand)) {
		close_fd(&spares.news.dir);
		spares.news = model;
	}
	if (!spares.has_keeper)
		spares.has_keeper = thread_start(keep, vm->daemon, &ignored) == 0;
	pthread_mutex_unlock(&spares.lock);
	pthread_cond_signal(&spares.changed);
}

void spare_begin_clone(void)
{
	pthread_mutex_lock(&spares.lock);
	demand_begin(&spares.demand);
	pthread_mutex_unlock(&spares.lock);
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

	pthread_mutex_lock(&spares.lock);
	LIST_FOREACH (spare, &spares.list, link)
		count++;
	pthread_mutex_unlock(&spares.lock);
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
