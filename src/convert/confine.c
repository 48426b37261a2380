#include "convert/confine.h"

#include <fcntl.h>
#include <grp.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "convert/limits.h"

#define MAX_MEMORY (8 * GIB)

/* Nothing here takes a path, but for the fstat() that glibc spells with an empty one. */
static const int allowed[] = {
	SCMP_SYS(read),	   SCMP_SYS(write),	   SCMP_SYS(pread64),	 SCMP_SYS(pwrite64),
	SCMP_SYS(lseek),   SCMP_SYS(close),	   SCMP_SYS(fstat),	 SCMP_SYS(newfstatat),
	SCMP_SYS(fstatfs), SCMP_SYS(ftruncate),	   SCMP_SYS(fallocate),	 SCMP_SYS(fsync),
	SCMP_SYS(brk),	   SCMP_SYS(mmap),	   SCMP_SYS(munmap),	 SCMP_SYS(mremap),
	SCMP_SYS(madvise), SCMP_SYS(getrandom),	   SCMP_SYS(futex),	 SCMP_SYS(clock_gettime),
	SCMP_SYS(time),	   SCMP_SYS(rt_sigreturn), SCMP_SYS(exit_group),
};

/* A call that is not allowed fails rather than kills: libraries probe for files and features. */
int confine(struct error *err)
{
	if (setrlimit(RLIMIT_AS, &(struct rlimit){ MAX_MEMORY, MAX_MEMORY }) < 0 ||
	    setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }) < 0)
		return error_errno(err, "limiting the converter");
	/* A change of user clears the signal. */
	if (geteuid() == 0 && (setgroups(0, NULL) < 0 || setgid(NOBODY) < 0 || setuid(NOBODY) < 0 ||
			       prctl(PR_SET_PDEATHSIG, SIGKILL) < 0))
		return error_errno(err, "making the converter user %d", NOBODY);

	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
	int result = filter ? 0 : -ENOMEM;
	for (size_t i = 0; result == 0 && i < ARRAY_SIZE(allowed); i++)
		result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, allowed[i], 0);
	if (result == 0)
		result = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(fcntl), 1,
					  SCMP_A1(SCMP_CMP_LE, F_GETFL));
	if (result == 0)
		result = seccomp_load(filter);
	seccomp_release(filter);

	errno = -result;
	return result < 0 ? error_errno(err, "confining the converter with seccomp") : 0;
}
