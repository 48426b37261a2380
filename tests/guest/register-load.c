/*
 * register-load REPORT: on each CPU, spins with a pattern in the vector registers and an unusual
 * rounding mode, and checks that both are still there. A pause nearly always lands in the spin,
 * when that state is in the vCPU alone and not in the guest's RAM.
 */
#include "load.h"

#include <fenv.h>
#include <string.h>
#include <sys/resource.h>

#define REGISTERS 16
#define WORDS_PER_REGISTER 32
#define SPINS 2000000

#define FOR_EACH_REGISTER(instruction)                                                             \
	".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n" instruction "\n.endr\n"

/* Its hold() loads the registers, spins and stores them, and returns how many bytes each has. */
#ifdef __aarch64__
#include "aarch64/hold.h"
#else
#include "x86_64/hold.h"
#endif

static struct report *report;

static void check_registers(long cpu)
{
	uint64_t before[REGISTERS][WORDS_PER_REGISTER],
		after[REGISTERS][WORDS_PER_REGISTER] = { 0 };

	for (int i = 0; i < REGISTERS; i++)
		for (int word = 0; word < WORDS_PER_REGISTER; word++)
			before[i][word] = ~block_word(cpu, report->rounds[cpu], i << 8 | word);

	size_t width = hold(before, after, SPINS);
	for (int i = 0; i < REGISTERS; i++)
		if (memcmp(before[i], after[i], width))
			report_fault(report, "vector register %d changed on CPU %ld", i, cpu);
}

/* By its effect, since x86 has two rounding modes and fegetround() reads the other. */
static int rounds_up(void)
{
	volatile double one = 1, little = 1e-300;
	return one + little > one;
}

static void *spin(void *argument)
{
	long cpu = (long)argument;

	fesetround(FE_UPWARD);
	while (rounds_up()) {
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
	/* Others go first. At nice 19, a worker would starve beside busy loads. */
	if (setpriority(PRIO_PROCESS, 0, 5))
		report_fault(report, "setpriority: %m");
	run_on_each_cpu(report, spin);
}
