/*
 * The processor: descriptor tables, interrupts, sleep and the clock.
 *
 * Everything but start-up and the short handlers runs in ring 3, with IOPL 3 and every page
 * accessible, because a software KVM such as PVM interprets ring 0. Only the first vCPU is used.
 */
#pragma once

#define SELECTOR_KERNEL_CODE 0x08
#define SELECTOR_USER_DATA 0x13
#define SELECTOR_USER_CODE 0x1b
#define SELECTOR_TSS 0x20

#define DISK_BASE 0xd0000000
#define IOAPIC_BASE 0xfec00000
#define LAPIC_BASE 0xfee00000
#define LAPIC_EOI 0xb0

/* Present, writable, user and accessed; for a 2 MiB page, also dirty and large. */
#define PAGE_TABLE 0x27
#define PAGE_LARGE 0xe7

#ifndef __ASSEMBLER__

#include <stdbool.h>
#include <stdint.h>

#define TICK_NS 1000000

/* Set by the UART's interrupt. Whoever then drains the UART clears it first. */
extern volatile bool serial_interrupted;

/* The root page table. Its first entry maps the low 1 GiB, the disk and the APICs one to one. */
extern uint64_t pml4[512];

/* Ring 0, from entry.S. */
void cpu_setup(void);

/* Ring 3, from entry.S: `boot` is an hvm_start_info if `pvh`, and a boot_params otherwise. */
_Noreturn void probe_main(const void *boot, bool pvh);

void cpu_route_interrupts(void);

/* Starts or stops an interrupt every TICK_NS. */
void cpu_set_tick(bool on);

/* Halts until the next interrupt, unless `serial_interrupted` is set. */
void cpu_sleep(void);

_Noreturn void cpu_reset(void);
_Noreturn void cpu_triple_fault(void);

/* The TSC in nanoseconds. Unlike kvmclock, which a VMM may hold still, it runs during a pause. */
uint64_t cpu_now_ns(void);

static inline uint32_t mmio_read(uintptr_t address)
{
	return *(volatile uint32_t *)address;
}

static inline void mmio_write(uintptr_t address, uint32_t value)
{
	*(volatile uint32_t *)address = value;
}

static inline uint8_t inb(uint16_t port)
{
	uint8_t value;

	__asm__ volatile("inb %1, %0" : "=a"(value) : "Nd"(port));
	return value;
}

static inline void outb(uint16_t port, uint8_t value)
{
	__asm__ volatile("outb %0, %1" : : "a"(value), "Nd"(port));
}

#endif
