#include "cpu.h"

#define NS_PER_SECOND 1000000000

#define GICD_CTLR 0x0
#define GIC_IGROUPR 0x80
#define GIC_ISENABLER 0x100
#define GICD_ICFGR 0xc00
#define GICR_SGI_FRAME 0x10000
#define GICD_ENABLE_GROUP_1 0x12
#define ALL_EDGES 0xaaaaaaaa

#define TIMER_INTERRUPT 27
#define NO_INTERRUPT 1023

#define PSCI_SYSTEM_RESET 0x84000009
#define PSCI_SYSTEM_RESET2 0x84000012

#define GET(name)                                                                                  \
	({                                                                                         \
		uint64_t value;                                                                    \
		__asm__ volatile("isb\nmrs %0, " #name : "=r"(value));                             \
		value;                                                                             \
	})
#define SET(name, value) __asm__ volatile("msr " #name ", %0\nisb" : : "r"((uint64_t)(value)))

/* Set at first, for input that came before the interrupt was routed. */
volatile bool serial_interrupted = true;

/* The UART's line must be among the first 32 that are shared. */
void cpu_route_interrupts(void)
{
	uintptr_t shared = DEVICES + board.distributor;
	uintptr_t own = DEVICES + board.redistributor + GICR_SGI_FRAME;

	mmio_write(shared + GICD_CTLR, GICD_ENABLE_GROUP_1);
	mmio_write(shared + GIC_IGROUPR + 4, ~0U);
	mmio_write(shared + GICD_ICFGR + 8 + board.uart_line / 16 * 4ul, ALL_EDGES);
	mmio_write(shared + GIC_ISENABLER + 4, 1U << board.uart_line);
	mmio_write(own + GIC_IGROUPR, ~0U);
	mmio_write(own + GIC_ISENABLER, 1U << TIMER_INTERRUPT);

	SET(icc_pmr_el1, 0xff);
	SET(icc_igrpen1_el1, 1);
	__asm__ volatile("msr daifclr, 2");
}

static void arm_timer(void)
{
	SET(cntv_tval_el0, GET(cntfrq_el0) / (NS_PER_SECOND / TICK_NS));
}

void cpu_set_tick(bool on)
{
	arm_timer();
	SET(cntv_ctl_el0, on);
}

void cpu_interrupt(void)
{
	uint64_t number = GET(icc_iar1_el1);

	if (number == NO_INTERRUPT)
		return;
	if (number == TIMER_INTERRUPT)
		arm_timer();
	else
		serial_interrupted = true;
	SET(icc_eoir1_el1, number);
}

/* An interrupt that is masked still ends the wait, so no wake-up is lost. */
void cpu_sleep(void)
{
	__asm__ volatile("msr daifset, 2" : : : "memory");
	if (!serial_interrupted)
		__asm__ volatile("wfi");
	__asm__ volatile("msr daifclr, 2" : : : "memory");
}

static _Noreturn void call_psci(uint64_t function)
{
	for (;;)
		__asm__ volatile("mov x0, %0\nmov x1, 0\nhvc 0" : : "r"(function) : "x0", "x1");
}

void cpu_reset(void)
{
	call_psci(PSCI_SYSTEM_RESET);
}

/* As Linux does when it panics. */
void cpu_crash(void)
{
	call_psci(PSCI_SYSTEM_RESET2);
}

uint64_t cpu_now_ns(void)
{
	uint64_t ticks = GET(cntvct_el0), rate = GET(cntfrq_el0);

	return ticks / rate * NS_PER_SECOND + ticks % rate * NS_PER_SECOND / rate;
}
