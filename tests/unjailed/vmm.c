/* Linked into a VMM, this leaves out its seccomp filter. See daemon.c. */
#include "vmm/filter.h"

__typeof__(filter_start) __wrap_filter_start;
__typeof__(filter_tighten) __wrap_filter_tighten;

int __wrap_filter_start(void (*end)(const char *reason), struct error *err)
{
	(void)end, (void)err;
	return 0;
}

int __wrap_filter_tighten(struct error *err)
{
	(void)err;
	return 0;
}
