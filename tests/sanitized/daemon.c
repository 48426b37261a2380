/* Linked into a daemon that is built with ASan, this makes up for what the sanitizer cannot see. */
#include <sanitizer/asan_interface.h>
#include <sanitizer/lsan_interface.h>

#include "base/process.h"
#include "base/util.h"

/* More than the frame of process_vfork(), which holds its child's stack. */
#define VFORK_FRAME_SIZE (128 * KIB)

__typeof__(process_vfork) __real_process_vfork, __wrap_process_vfork;
_Noreturn void __real__exit(int status);
_Noreturn void __wrap__exit(int status);

/* A child that execs leaves the guards around its variables behind, on this thread's stack. */
int __wrap_process_vfork(int (*run)(void *), void *argument, uint64_t flags, int cgroup, pid_t *pid)
{
	int result = __real_process_vfork(run, argument, flags, cgroup, pid);

	__asan_unpoison_memory_region((char *)__builtin_frame_address(0) - VFORK_FRAME_SIZE,
				      VFORK_FRAME_SIZE);
	return result;
}

/*
 * LSan checks for leaks only in exit(). A failure is not checked: it may be that of a forked child,
 * which lacks the threads that point at the memory.
 */
_Noreturn void __wrap__exit(int status)
{
	if (status == EXIT_SUCCESS)
		__lsan_do_leak_check();
	__real__exit(status);
}
