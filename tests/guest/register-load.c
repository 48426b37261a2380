/*
 * register-load REPORT: on each CPU, spins with a pattern in the vector registers and an unusual
 * rounding mode, and checks that both are still there. A pause nearly always lands in the spin,
 * when that state is in the vCPU alone and not in the guest's RAM.
 */
#include "load.h"

#include <string.h>
#include <sys/resource.h>
#include <xmmintrin.h>

#define REGISTERS 16
#define WORDS_PER_REGISTER 4
#define SPINS 2000000

#define FOR_EACH_REGISTER(instruction)                                                             \
	".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n" instruction "\n.endr\n"

#define LOAD(move, bank) FOR_EACH_REGISTER(move " 32*\\n(%1), %%" bank "\\n")
#define STORE(move, bank) FOR_EACH_REGISTER(move " %%" bank "\\n, 32*\\n(%2)")

/* One statement, so that the compiler has no chance to use the registers in between. */
#define HOLD(move, bank, from, to, spins)                                                          \
	__asm__ volatile(LOAD(move, bank) "1: dec %0\njnz 1b\n" STORE(move, bank)                  \
			 : "+&r"(spins)                                                            \
			 : "r"(from), "r"(to)                                                      \
			 : "cc", "memory", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", \
			   "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14",    \
			   "xmm15")

static struct report *report;

static void check_registers(long cpu)
{
	uint64_t before[REGISTERS][WORDS_PER_REGISTER],
		after[REGISTERS][WORDS_PER_REGISTER] = { 0 };
	size_t width = __builtin_cpu_supports("avx") ? 32 : 16;
	long spins = SPINS;

	for (int i = 0; i < REGISTERS; i++)
		for (int word = 0; word < WORDS_PER_REGISTER; word++)
			before[i][word] = ~block_word(cpu, report->rounds[cpu], i << 8 | word);

	if (width == 32)
		HOLD("vmovdqu", "ymm", before, after, spins);
	else
		HOLD("movdqu", "xmm", before, after, spins);

	for (int i = 0; i < REGISTERS; i++)
		if (memcmp(before[i], after[i], width))
			report_fault(report, "vector register %d changed on CPU %ld", i, cpu);
}

static void *spin(void *argument)
{
	long cpu = (long)argument;

	_MM_SET_ROUNDING_MODE(_MM_ROUND_UP);
	while (_MM_GET_ROUNDING_MODE() == _MM_ROUND_UP) {
		check_registers(cpu);
		report->rounds[cpu]++;
	}
	report_fault(report, "the rounding mode changed on CPU %ld", cpu);
}

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: register-load REPORT");
	report = report_open(argv[1]);
	/* So that the agent is not kept waiting. */
	if (setpriority(PRIO_PROCESS, 0, 19))
		report_fault(report, "setpriority: %m");
	run_on_each_cpu(report, spin);
}
