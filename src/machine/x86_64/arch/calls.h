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
	__asm__ volatile(
		"syscall\n"
		"test %%rax, %%rax\n"
		"jnz 1f\n"
		"mov %[argument], %%rdi\n"
		"call *%[run]\n"
		"mov %%eax, %%edi\n"
		"mov %[exit], %%eax\n"
		"syscall\n"
		"1:"
		: "+&a"(number)
		: "D"(first), "S"(second),
		  "d"(third), [run] "r"(run), [argument] "r"(argument), [exit] "i"(SYS_exit)
		: "rcx", "r11", "cc", "memory");
	return number;
}

static inline uint64_t second_argument(const ucontext_t *context)
{
	return (uint64_t)context->uc_mcontext.gregs[REG_RSI];
}
