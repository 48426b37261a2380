/*
 * The system calls that a VMM may make. This program runs in the build, and prints filters.h, so
 * that a VMM neither links libseccomp nor spends time in it.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/if_tun.h>
#include <linux/kvm.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "base/util.h"
#include "machine/machine.h"

#define OWN_PID 0x7ffffffe /* No pid is as large. The VMM puts its own in its place. */
#define CALL_NUMBERS 512

struct rule {
	int call;
	struct scmp_arg_cmp argument; /* Unless its `op` is 0. */
};

#define ANY(call) { SCMP_SYS(call) }
#define WITH(call, index, value)                                                                   \
	{                                                                                          \
		SCMP_SYS(call),                                                                    \
		{                                                                                  \
			index, SCMP_CMP_EQ, value                                                  \
		}                                                                                  \
	}
#define MASKED(call, index, mask, value)                                                           \
	{                                                                                          \
		SCMP_SYS(call),                                                                    \
		{                                                                                  \
			index, SCMP_CMP_MASKED_EQ, mask, value                                     \
		}                                                                                  \
	}
#define IOCTL(request) WITH(ioctl, 1, request)

/* clang-format off */
static const struct rule always[] = {
	/* The descriptors that it was handed. glibc spells fstat() with an empty path. */
	ANY(read), ANY(readv), ANY(pread64), ANY(preadv),
	ANY(write), ANY(writev), ANY(pwrite64), ANY(pwritev),
	ANY(lseek), ANY(fallocate), ANY(fdatasync), ANY(sync_file_range), ANY(close),
	ANY(fstat), ANY(fstatfs), WITH(newfstatat, 3, AT_EMPTY_PATH),
	WITH(fcntl, 1, F_GETFL), WITH(fcntl, 1, F_SETFL),
	ANY(accept4), ANY(recvfrom), ANY(recvmsg), ANY(sendto), ANY(sendmsg),
	ANY(io_uring_enter), IOCTL(TUNSETOFFLOAD),

	/* Waiting, time and randomness. */
	ANY(epoll_ctl), ANY(futex), ANY(restart_syscall),
	ANY(timerfd_settime), ANY(clock_gettime), ANY(getrandom),

	/* Memory, none of it executable. */
	MASKED(mmap, 2, PROT_EXEC, 0), MASKED(mprotect, 2, PROT_EXEC, 0),
	ANY(brk), ANY(madvise), ANY(mremap), ANY(munmap),

	/* Its own threads, which may get as far as their first calls only in the second stage. */
	ANY(rseq), ANY(set_robust_list), WITH(prctl, 0, PR_SET_NAME),
	ANY(getpid), ANY(gettid), WITH(tgkill, 0, OWN_PID),
	ANY(rt_sigprocmask), ANY(rt_sigreturn), ANY(exit_group),

	/* Running the machine, and saving and loading it. */
	IOCTL(KVM_RUN), IOCTL(KVM_IRQ_LINE),
	IOCTL(KVM_SET_USER_MEMORY_REGION), IOCTL(KVM_GET_DIRTY_LOG),
	IOCTL(KVM_GET_DEVICE_ATTR), IOCTL(KVM_SET_DEVICE_ATTR),
	IOCTL(KVM_GET_MP_STATE), IOCTL(KVM_SET_MP_STATE),
	IOCTL(KVM_GET_VCPU_EVENTS), IOCTL(KVM_SET_VCPU_EVENTS),
	ARCH_CALLS_ALWAYS,
};

static const struct rule at_first[] = {
	MASKED(clone, 0, CLONE_THREAD, CLONE_THREAD), ANY(rt_sigaction), ANY(seccomp),
	ANY(eventfd2), ANY(timerfd_create),
	ANY(io_uring_setup), ANY(io_uring_register),
	IOCTL(KVM_GET_API_VERSION), IOCTL(KVM_CHECK_EXTENSION), IOCTL(KVM_GET_VCPU_MMAP_SIZE),
	IOCTL(KVM_CREATE_VM), IOCTL(KVM_CREATE_VCPU), IOCTL(KVM_IOEVENTFD),
	ARCH_CALLS_AT_FIRST,
};
/* clang-format on */

static void check(int result)
{
	if (result < 0)
		errx(EXIT_FAILURE, "libseccomp: %s", strerror(-result));
}

static scmp_filter_ctx new_filter(uint32_t otherwise)
{
	scmp_filter_ctx filter = seccomp_init(otherwise);
	check(filter ? 0 : -ENOMEM);
	check(seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS));
	/* The kernel skips the filter for a call that any argument is allowed for. */
	check(seccomp_syscall_priority(filter, SCMP_SYS(ioctl), UINT8_MAX));
	return filter;
}

static void add(scmp_filter_ctx filter, uint32_t action, const struct rule *rules, size_t count)
{
	for (const struct rule *rule = rules; rule < rules + count; rule++)
		check(seccomp_rule_add_array(filter, action, rule->call, rule->argument.op != 0,
					     &rule->argument));
}

static void print_filter(const char *name, scmp_filter_ctx filter)
{
	auto_fd int fd = memfd_create(name, 0);
	struct sock_filter step;

	check(seccomp_export_bpf(filter, fd));
	seccomp_release(filter);
	printf("static const struct sock_filter %s[] = {\n", name);
	for (off_t at = 0; pread(fd, &step, sizeof(step), at) > 0; at += sizeof(step))
		printf("\t{ %#x, %u, %u, %#x },\n", step.code, step.jt, step.jf, step.k);
	puts("};");
}

static void print_names(void)
{
	puts("static const char call_names[][32] = {");
	for (int number = 0; number < CALL_NUMBERS; number++) {
		auto_free char *name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, number);
		if (name)
			printf("\t[%d] = \"%s\",\n", number, name);
	}
	puts("};");
}

int main(void)
{
	/* Otherwise libseccomp asks the kernel of the build what it can do. */
	check(seccomp_api_set(3));
	scmp_filter_ctx filter = new_filter(SCMP_ACT_TRAP);
	add(filter, SCMP_ACT_ALLOW, always, ARRAY_SIZE(always));
	add(filter, SCMP_ACT_ALLOW, at_first, ARRAY_SIZE(at_first));
	/* A filter cannot see the flags of clone3(). Without it, glibc uses clone(). */
	add(filter, SCMP_ACT_ERRNO(ENOSYS), &(struct rule)ANY(clone3), 1);
	print_filter("first_stage", filter);

	/* Filters add up, so the second has only to take away. */
	filter = new_filter(SCMP_ACT_ALLOW);
	add(filter, SCMP_ACT_TRAP, at_first, ARRAY_SIZE(at_first));
	print_filter("second_stage", filter);

	print_names();
	printf("#define OWN_PID %#x\n", OWN_PID);
	return EXIT_SUCCESS;
}
