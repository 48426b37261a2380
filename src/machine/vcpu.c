/* A thread for each vCPU, and how all of them are paused and resumed. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "base/util.h"
#include "machine/internal.h"
#include "memory/full_store.h"

#define KICK_SIGNAL SIGUSR1
#define VCPU_STACK_SIZE (256 * KIB)

static void fail(struct vcpu *vcpu, const char *what, uint64_t detail)
{
	char reason[200];
	(void)snprintf(reason, sizeof(reason), "%s (vCPU %u, pc %#jx, detail %#jx)", what,
		       vcpu->index, (uintmax_t)arch_program_counter(vcpu), (uintmax_t)detail);
	vcpu->machine->ops->fail(vcpu->machine, reason);
}

static void handle_exit(struct vcpu *vcpu)
{
	struct kvm_run *run = vcpu->run;
	struct machine *machine = vcpu->machine;

	if (arch_handle_exit(vcpu))
		return;
	switch (run->exit_reason) {
	case KVM_EXIT_MMIO:
		machine->ops->mmio(machine, run->mmio.phys_addr, run->mmio.data, run->mmio.len,
				   run->mmio.is_write);
		break;
	case KVM_EXIT_SHUTDOWN:
		fail(vcpu, "the guest crashed with a triple fault", 0);
		break;
	case KVM_EXIT_FAIL_ENTRY:
		fail(vcpu, "KVM could not enter the guest",
		     run->fail_entry.hardware_entry_failure_reason);
		break;
	case KVM_EXIT_INTERNAL_ERROR:
		fail(vcpu, "KVM internal error", run->internal.suberror);
		break;
	default:
		fail(vcpu, "unexpected exit from the guest", run->exit_reason);
	}
}

/*
 * Only EINTR ends this. With immediate_exit set, KVM_RUN first completes the access that caused
 * the previous exit, so the state that it leaves is whole.
 */
static void run_until_interrupted(struct vcpu *vcpu)
{
	for (;;) {
		if (ioctl(vcpu->fd, KVM_RUN, 0) == 0)
			handle_exit(vcpu);
		else if (errno == EINTR)
			return;
		else if (errno == EFAULT && !full_store_wait())
			fail(vcpu, "its memory file failed", 0);
		else if (errno != EFAULT && errno != EAGAIN)
			fail(vcpu, "KVM_RUN failed", (uint64_t)errno);
	}
}

static void *vcpu_thread(void *argument)
{
	struct vcpu *vcpu = argument;
	struct machine *machine = vcpu->machine;

	prctl(PR_SET_NAME, "vcpu");
	pthread_mutex_lock(&machine->run_lock);
	for (;;) {
		while (!machine->should_run)
			pthread_cond_wait(&machine->run_changed, &machine->run_lock);
		machine->running_vcpus++;
		pthread_mutex_unlock(&machine->run_lock);

		run_until_interrupted(vcpu);

		pthread_mutex_lock(&machine->run_lock);
		if (--machine->running_vcpus == 0)
			pthread_cond_broadcast(&machine->run_changed);
	}
	return NULL;
}

static void on_kick(int signal)
{
	(void)signal;
}

int vcpu_create(struct vcpu *vcpu, struct machine *machine, uint32_t index, size_t run_size,
		struct error *err)
{
	*vcpu = (struct vcpu){ .machine = machine, .index = index };
	vcpu->fd = ioctl(machine->fd, KVM_CREATE_VCPU, (unsigned long)index);
	if (vcpu->fd < 0)
		return error_errno(err, "KVM_CREATE_VCPU");
	vcpu->run = mmap(NULL, run_size, PROT_READ | PROT_WRITE, MAP_SHARED, vcpu->fd, 0);
	if (vcpu->run == MAP_FAILED)
		return error_errno(err, "mapping its run area");

	sigaction(KICK_SIGNAL, &(struct sigaction){ .sa_handler = on_kick }, NULL);

	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, VCPU_STACK_SIZE);
	errno = pthread_create(&vcpu->thread, &attributes, vcpu_thread, vcpu);
	int result = errno ? error_errno(err, "starting its thread") : 0;
	pthread_attr_destroy(&attributes);
	return result;
}

void machine_pause(struct machine *machine)
{
	pthread_mutex_lock(&machine->run_lock);
	machine->should_run = false;
	for (uint32_t i = 0; i < machine->vcpu_count; i++) {
		/* The flag stops a vCPU that is about to enter the guest, the signal one that has.
		 */
		__atomic_store_n(&machine->vcpus[i].run->immediate_exit, 1, __ATOMIC_SEQ_CST);
		pthread_kill(machine->vcpus[i].thread, KICK_SIGNAL);
	}
	while (machine->running_vcpus > 0)
		pthread_cond_wait(&machine->run_changed, &machine->run_lock);
	pthread_mutex_unlock(&machine->run_lock);
}

void machine_resume(struct machine *machine)
{
	pthread_mutex_lock(&machine->run_lock);
	for (uint32_t i = 0; i < machine->vcpu_count; i++) {
		arch_resume(&machine->vcpus[i]);
		__atomic_store_n(&machine->vcpus[i].run->immediate_exit, 0, __ATOMIC_SEQ_CST);
	}
	machine->should_run = true;
	pthread_mutex_unlock(&machine->run_lock);
	pthread_cond_broadcast(&machine->run_changed);
}
