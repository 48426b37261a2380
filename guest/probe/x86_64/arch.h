/*
 * Everything but start-up and the short handlers runs in ring 3, with IOPL 3 and every page
 * accessible, because a software KVM such as PVM interprets ring 0.
 */
#pragma once

#define SELECTOR_KERNEL_CODE 0x08
#define SELECTOR_USER_DATA 0x13
#define SELECTOR_USER_CODE 0x1b
#define SELECTOR_TSS 0x20

#define UART_PORT 0x3f8
#define DISK_BASE 0xd0000000
#define IOAPIC_BASE 0xfec00000
#define LAPIC_BASE 0xfee00000
#define LAPIC_EOI 0xb0

/* Present, writable, user and accessed; for a 2 MiB page, also dirty and large. */
#define PAGE_TABLE 0x27
#define PAGE_LARGE 0xe7

#ifndef __ASSEMBLER__

#include <stdint.h>

/* The root page table. Its first entry maps the low 1 GiB, the disk and the APICs one to one. */
extern uint64_t pml4[512];

/* Ring 0, from entry.S. */
void cpu_setup(void);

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

static inline uint8_t uart_read(unsigned reg)
{
	return inb(UART_PORT + reg);
}

static inline void uart_write(unsigned reg, uint8_t value)
{
	outb(UART_PORT + reg, value);
}

static inline void cpu_relax(void)
{
	__builtin_ia32_pause();
}

static inline uint64_t cpu_kept(void)
{
	uint64_t value;

	__asm__ volatile("movq %%xmm15, %0" : "=r"(value));
	return value;
}

static inline void cpu_keep(uint64_t value)
{
	__asm__ volatile("movq %0, %%xmm15" : : "r"(value));
}

#endif
