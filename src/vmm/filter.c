#include "vmm/filter.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <signal.h>
#include <sys/syscall.h>

#include "arch/calls.h"
#include "base/util.h"
#include "filters.h"

static void (*end_vmm)(const char *reason);

static void on_forbidden_call(int signal, siginfo_t *info, void *context)
{
	(void)signal;
	unsigned number = (unsigned)info->si_syscall;
	char name[32], reason[128];

	if (number == SYS_ioctl)
		(void)snprintf(name, sizeof(name), "ioctl %#x", (unsigned)second_argument(context));
	else if (number < ARRAY_SIZE(call_names) && call_names[number][0])
		(void)snprintf(name, sizeof(name), "%s", call_names[number]);
	else
		(void)snprintf(name, sizeof(name), "number %u", number);
	(void)snprintf(reason, sizeof(reason), "its VMM made a forbidden system call: %s", name);
	end_vmm(reason);
}

static int install(const struct sock_filter *code, size_t length, struct error *err)
{
	struct sock_fprog program = { (unsigned short)length, (struct sock_filter *)code };

	if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
		    SECCOMP_FILTER_FLAG_TSYNC | SECCOMP_FILTER_FLAG_TSYNC_ESRCH, &program) < 0)
		return error_errno(err, "installing its seccomp filter");
	return 0;
}

int filter_start(void (*end)(const char *reason), struct error *err)
{
	struct sock_filter code[ARRAY_SIZE(first_stage)];
	for (size_t i = 0; i < ARRAY_SIZE(code); i++) {
		code[i] = first_stage[i];
		if (code[i].k == OWN_PID)
			code[i].k = (uint32_t)getpid();
	}

	/* To shrink the heap of a second arena, glibc opens a file in /proc. */
	mallopt(M_ARENA_MAX, 1);

	end_vmm = end;
	sigaction(SIGSYS,
		  &(struct sigaction){ .sa_sigaction = on_forbidden_call, .sa_flags = SA_SIGINFO },
		  NULL);
	return install(code, ARRAY_SIZE(code), err);
}

int filter_tighten(struct error *err)
{
	return install(second_stage, ARRAY_SIZE(second_stage), err);
}
