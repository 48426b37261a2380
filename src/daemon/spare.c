#include "daemon/spare.h"

#include <sys/socket.h>

#include "daemon/host.h"
#include "daemon/jail.h"
#include "daemon/vmm_client.h"

/* The clone that has just been made needs the CPUs more. */
#define DELAY_NS (10 * NS_PER_MS)
#define KEPT_NS (30 * NS_PER_S)

#define NO_NEW_VMM ((struct new_vmm){ .process = NO_PROCESS, .socket = -1 })

struct shape {
	uint32_t cpus;
	uint64_t memory;
};

static struct {
	pthread_mutex_t lock;
	pthread_cond_t changed;
	bool has_keeper;
	bool is_wanted;
	bool is_over;
	struct shape wanted;
	uint64_t wanted_at;
	struct shape shape; /* Of `vmm`; zero if there is none. */
	struct new_vmm vmm;
} spare = { .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER };

static bool same_shape(struct shape a, struct shape b)
{
	return a.cpus == b.cpus && a.memory == b.memory;
}

static void discard(struct new_vmm *vmm)
{
	jail_end(&vmm->process);
	close_fd(&vmm->socket);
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
static struct new_vmm take(void)
{
	struct new_vmm vmm = spare.shape.cpus ? spare.vmm : NO_NEW_VMM;
	spare.shape = (struct shape){ 0 };
	return vmm;
}

int spare_take(const struct daemon *daemon, const struct spec *spec, struct new_vmm *vmm,
	       struct error *err)
{
	struct shape shape = { spec->cpus, spec->memory };

	pthread_mutex_lock(&spare.lock);
	*vmm = same_shape(spare.shape, shape) ? take() : NO_NEW_VMM;
	pthread_mutex_unlock(&spare.lock);

	if (!process_has_exited(&vmm->process))
		return 0;
	discard(vmm);
	return start(daemon, shape, vmm, err);
}

/* Under the lock, which it drops meanwhile. A zero shape leaves no spare. */
static void replace(const struct daemon *daemon, struct shape shape)
{
	struct error ignored; /* The next clone meets the same failure, and reports it. */
	struct new_vmm vmm = take();

	pthread_mutex_unlock(&spare.lock);
	discard(&vmm);
	bool started = shape.cpus && start(daemon, shape, &vmm, &ignored) == 0;
	pthread_mutex_lock(&spare.lock);

	spare.vmm = vmm;
	spare.shape = started ? shape : (struct shape){ 0 };
}

static void *keep(void *daemon)
{
	pthread_mutex_lock(&spare.lock);
	while (spare.is_wanted || spare.shape.cpus) {
		uint64_t due = spare.wanted_at + (spare.is_wanted ? DELAY_NS : KEPT_NS);

		if (now_ns() < due && !spare.is_over) {
			thread_wait_until(&spare.changed, &spare.lock, due);
			continue;
		}
		struct shape shape = spare.is_wanted ? spare.wanted : (struct shape){ 0 };
		spare.is_wanted = false;
		if (!same_shape(shape, spare.shape))
			replace(daemon, shape);
	}
	spare.has_keeper = false;
	pthread_cond_broadcast(&spare.changed);
	pthread_mutex_unlock(&spare.lock);
	return NULL;
}

void spare_expect(const struct daemon *daemon, const struct spec *spec)
{
	struct error ignored;

	pthread_mutex_lock(&spare.lock);
	/* A stream of clones must not put it off for ever. */
	if (!spare.is_wanted)
		spare.wanted_at = now_ns();
	spare.is_wanted = true;
	spare.wanted = (struct shape){ spec->cpus, spec->memory };
	if (!spare.has_keeper)
		spare.has_keeper = thread_start(keep, (void *)daemon, &ignored) == 0;
	pthread_mutex_unlock(&spare.lock);
	pthread_cond_signal(&spare.changed);
}

void spare_shut_down(void)
{
	pthread_mutex_lock(&spare.lock);
	spare.is_wanted = false;
	spare.is_over = true;
	pthread_cond_broadcast(&spare.changed);
	while (spare.has_keeper)
		pthread_cond_wait(&spare.changed, &spare.lock);
	pthread_mutex_unlock(&spare.lock);
}
