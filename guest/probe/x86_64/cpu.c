#include "cpu.h"

#define VECTOR_PROTECTION 13
#define VECTOR_SERIAL 0x20
#define VECTOR_TICK 0x21
#define VECTOR_SPURIOUS 0x2f

#define GATE_INTERRUPT 0x8e00
#define DESCRIPTOR_TSS 0x89ull

#define LAPIC_SPURIOUS 0xf0
#define LAPIC_TIMER 0x320
#define LAPIC_TIMER_COUNT 0x380
#define LAPIC_TIMER_DIVIDE 0x3e0
#define LAPIC_ENABLED 0x100
#define LAPIC_PERIODIC 0x20000
#define LAPIC_DIVIDE_BY_1 0xb

#define IOAPIC_SELECT 0x00
#define IOAPIC_WINDOW 0x10
#define IOAPIC_REDIRECTION(pin) (0x10 + 2 * (pin))
#define SERIAL_IRQ 4

#define PIC_MASTER_MASK 0x21
#define PIC_SLAVE_MASK 0xa1
#define I8042_COMMAND 0x64
#define I8042_RESET 0xfe

#define MSR_KVM_SYSTEM_TIME_NEW 0x4b564d01

struct gate {
	uint16_t offset_low, selector, flags, offset_middle;
	uint32_t offset_high, reserved;
};

struct tss {
	uint32_t reserved;
	uint64_t rsp0;
	uint8_t unused[90];
	uint16_t io_bitmap_offset;
	/* Allows the ports a second time, since PVM does not keep IOPL. */
	uint8_t io_bitmap[0x400 / 8 + 1];
} __attribute__((packed));

struct pvclock {
	uint32_t version, pad;
	uint64_t tsc_timestamp, system_time;
	uint32_t tsc_to_system_mul;
	int8_t tsc_shift;
} __attribute__((aligned(32)));

/* From entry.S. */
extern uint64_t gdt[];
extern char kernel_stack_top[];
extern char serial_handler[], tick_handler[], spurious_handler[], protection_handler[];

/* Set at first, for input that came before the interrupt was routed. */
volatile bool serial_interrupted = true;

/* Other exceptions have no gates, so they end in a triple fault, which every VMM reports. */
static struct gate idt[VECTOR_SPURIOUS + 1];
static struct tss tss;
static volatile struct pvclock pvclock;

static void set_gate(int vector, const char *handler)
{
	idt[vector] = (struct gate){
		.offset_low = (uintptr_t)handler,
		.offset_middle = (uintptr_t)handler >> 16,
		.selector = SELECTOR_KERNEL_CODE,
		.flags = GATE_INTERRUPT,
	};
}

void cpu_setup(void)
{
	struct {
		uint16_t limit;
		const void *base;
	} __attribute__((packed)) idt_pointer = { sizeof(idt) - 1, idt };

	/* Before interrupts are on, or the one that a restore raises would find no handler. */
	outb(PIC_MASTER_MASK, 0xff);
	outb(PIC_SLAVE_MASK, 0xff);

	set_gate(VECTOR_SERIAL, serial_handler);
	set_gate(VECTOR_TICK, tick_handler);
	set_gate(VECTOR_SPURIOUS, spurious_handler);
	set_gate(VECTOR_PROTECTION, protection_handler);
	__asm__ volatile("lidt %0" : : "m"(idt_pointer) : "memory");

	/* The image lies below 16 MiB, so the base fits the descriptor's low field. */
	tss.rsp0 = (uintptr_t)kernel_stack_top;
	tss.io_bitmap_offset = __builtin_offsetof(struct tss, io_bitmap);
	gdt[SELECTOR_TSS / 8] = DESCRIPTOR_TSS << 40 | (uintptr_t)&tss << 16 | (sizeof(tss) - 1);
	__asm__ volatile("ltr %w0" : : "r"(SELECTOR_TSS) : "memory");

	__asm__ volatile("wrmsr"
			 :
			 : "c"(MSR_KVM_SYSTEM_TIME_NEW), "a"((uintptr_t)&pvclock | 1), "d"(0));
}

void cpu_route_interrupts(void)
{
	mmio_write(LAPIC_BASE + LAPIC_SPURIOUS, LAPIC_ENABLED | VECTOR_SPURIOUS);
	mmio_write(LAPIC_BASE + LAPIC_TIMER_DIVIDE, LAPIC_DIVIDE_BY_1);
	mmio_write(LAPIC_BASE + LAPIC_TIMER, LAPIC_PERIODIC | VECTOR_TICK);

	/* Edge-triggered, to APIC 0. */
	mmio_write(IOAPIC_BASE + IOAPIC_SELECT, IOAPIC_REDIRECTION(SERIAL_IRQ));
	mmio_write(IOAPIC_BASE + IOAPIC_WINDOW, VECTOR_SERIAL);
}

void cpu_set_tick(bool on)
{
	/* KVM's APIC timer counts nanoseconds. */
	mmio_write(LAPIC_BASE + LAPIC_TIMER_COUNT, on ? TICK_NS : 0);
}

void cpu_reset(void)
{
	outb(I8042_COMMAND, I8042_RESET);
	for (;;) {
		serial_interrupted = false;
		cpu_sleep();
	}
}

/* The TSC, since a VMM may hold kvmclock still during a pause. */
uint64_t cpu_now_ns(void)
{
	/* The scale is fixed for a VM's life, so the version needs no checking. */
	unsigned __int128 scaled =
		(unsigned __int128)__builtin_ia32_rdtsc() * pvclock.tsc_to_system_mul;

	return scaled >> (32 - pvclock.tsc_shift);
}
