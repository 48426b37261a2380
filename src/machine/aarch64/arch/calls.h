/* System calls, where libc does not hide the architecture. */
#pragma once

#include <stdint.h>
#include <sys/syscall.h>
#include <sys/types.h>
#include <ucontext.h>

/* libc has no clone3(), and the child cannot return from syscall(): it is on another stack. */
static inline long clone_and_call(long number, uintptr_t first, uintptr_t second, pid_t *third,
				  int (*run)(void *), void *argument)
{
	long result;

	__asm__ volatile(
		"mov x0, %[first]\n"
		"mov x1, %[second]\n"
		"mov x2, %[third]\n"
		"mov x8, %[number]\n"
		"svc #0\n"
		"cbnz x0, 1f\n"
		"mov x0, %[argument]\n"
		"blr %[run]\n"
		"mov x8, %[exit]\n"
		"svc #0\n"
		"1: mov %[result], x0"
		: [result] "=r"(result)
		: [number] "r"(number), [first] "r"(first), [second] "r"(second),
		  [third] "r"(third), [run] "r"(run), [argument] "r"(argument), [exit] "i"(SYS_exit)
		: "x0", "x1", "x2", "x8", "cc", "memory");
	return result;
}

static inline uint64_t second_argument(const ucontext_t *context)
{
	return context->uc_mcontext.regs[1];
}
