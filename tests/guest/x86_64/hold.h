/* For register-load.c. */
#pragma once

#define LOAD(move, bank) FOR_EACH_REGISTER(move " 256*\\n(%1), %%" bank "\\n")
#define STORE(move, bank) FOR_EACH_REGISTER(move " %%" bank "\\n, 256*\\n(%2)")

/* One statement, so that the compiler has no chance to use the registers in between. */
#define HOLD(move, bank, from, to, spins)                                                          \
	__asm__ volatile(LOAD(move, bank) "1: dec %0\njnz 1b\n" STORE(move, bank)                  \
			 : "+&r"(spins)                                                            \
			 : "r"(from), "r"(to)                                                      \
			 : "cc", "memory", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", \
			   "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14",    \
			   "xmm15")

static size_t hold(const void *from, void *to, long spins)
{
	if (__builtin_cpu_supports("avx")) {
		HOLD("vmovdqu", "ymm", from, to, spins);
		return 32;
	}
	HOLD("movdqu", "xmm", from, to, spins);
	return 16;
}
