/*
 * bench-floor MIB: the least that starting a VM can take. Makes one with that much RAM and a vCPU,
 * runs one instruction, and prints the microseconds from KVM_CREATE_VM on.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/util.h"

#define call(fd, request, argument) check(ioctl(fd, request, argument), #request)

static int check(int result, const char *what)
{
	if (result < 0)
		err(EXIT_FAILURE, "%s", what);
	return result;
}

static void *map(uint64_t size, int flags, int fd)
{
	void *at = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0);
	if (at == MAP_FAILED)
		err(EXIT_FAILURE, "mmap");
	return at;
}

#ifdef __aarch64__
/* A load from the last page of the address space, where there is no RAM. */
static const uint32_t program[] = { 0xb2746fe1 /* mov x1, 0xfffffff000 */, 0xb9400020 };
#define EXPECTED_EXIT KVM_EXIT_MMIO

static void reset(int vm, int vcpu)
{
	struct kvm_vcpu_init init;
	call(vm, KVM_ARM_PREFERRED_TARGET, &init);
	call(vcpu, KVM_ARM_VCPU_INIT, &init);
}
#else
static const uint8_t program[] = { 0xf4 /* hlt */ };
#define EXPECTED_EXIT KVM_EXIT_HLT

static void reset(int vm, int vcpu)
{
	struct kvm_sregs sregs;
	(void)vm;
	call(vcpu, KVM_GET_SREGS, &sregs);
	sregs.cs.base = sregs.cs.selector = 0;
	call(vcpu, KVM_SET_SREGS, &sregs);
	call(vcpu, KVM_SET_REGS, &(struct kvm_regs){ .rflags = 2 });
}
#endif

int main(int argc, char **argv)
{
	uint64_t size = argc == 2 ? strtoul(argv[1], NULL, 10) * MIB : 0;
	if (size == 0)
		errx(EXIT_FAILURE, "usage: bench-floor MIB");

	int kvm = check(open("/dev/kvm", O_RDWR | O_CLOEXEC), "/dev/kvm");
	uint8_t *ram = map(size, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
	struct kvm_userspace_memory_region slot = { .memory_size = size,
						    .userspace_addr = (uintptr_t)ram };
	memcpy(ram, program, sizeof(program));

	uint64_t began = now_ns();
	int vm = call(kvm, KVM_CREATE_VM, 0);
	call(vm, KVM_SET_USER_MEMORY_REGION, &slot);
	int vcpu = call(vm, KVM_CREATE_VCPU, 0);
	const struct kvm_run *run = map(sizeof(*run), MAP_SHARED, vcpu);
	reset(vm, vcpu);
	call(vcpu, KVM_RUN, 0);
	uint64_t elapsed = now_ns() - began;

	if (run->exit_reason != EXPECTED_EXIT)
		errx(EXIT_FAILURE, "the guest exited for reason %u", run->exit_reason);
	printf("%.1f\n", (double)elapsed / 1000);
	return EXIT_SUCCESS;
}
