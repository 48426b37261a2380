/* For register-load.c. */
#pragma once

#include <sys/auxv.h>
#include <sys/prctl.h>

#define MOVE(operation, bank, at)                                                                  \
	FOR_EACH_REGISTER("add x9, " at ", 256*\\n\n" operation " " bank "\\n, [x9]")

/* PACIA1716 and AUTIA1716, which do nothing without pointer authentication. A lost key spoils x17.
 */
#define SIGN "mov x16, sp\nmov x17, %2\nhint 8\n"
#define AUTHENTICATE "hint 12\n"

/* One statement, so that the compiler has no chance to use the registers in between. */
#define HOLD(bank, from, to, spins)                                                                \
	__asm__ volatile(".arch_extension sve\n" MOVE("ldr", bank, "%1") SIGN                      \
			 "1: sub %0, %0, 1\ncbnz %0, 1b\n" AUTHENTICATE MOVE("str", bank, "x17")   \
			 : "+&r"(spins)                                                            \
			 : "r"(from), "r"(to)                                                      \
			 : "memory", "x9", "x16", "x17", "v0", "v1", "v2", "v3", "v4", "v5", "v6", \
			   "v7", "v8", "v9", "v10", "v11", "v12", "v13", "v14", "v15")

static size_t hold(const void *from, void *to, long spins)
{
	if (getauxval(AT_HWCAP) & HWCAP_SVE) {
		size_t width = prctl(PR_SVE_GET_VL) & PR_SVE_VL_LEN_MASK;
		HOLD("z", from, to, spins);
		return width;
	}
	HOLD("q", from, to, spins);
	return 16;
}
