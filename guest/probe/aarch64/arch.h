/* Everything runs at EL1. RAM may start at any whole GiB, and is mapped from address 0. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The third entry of the root page table maps the low 4 GiB as devices. */
#define DEVICES (2ull << 39)
#define DISK_BASE (DEVICES + 0xd0000000)

#define MAX_RAM_RANGES 2

/* What the device tree says. Addresses are physical. */
extern struct board {
	struct {
		uint64_t address, size;
	} ram[MAX_RAM_RANGES];
	unsigned ram_ranges;
	uint64_t distributor, redistributor, uart;
	uint32_t uart_line;
	bool is_pl011;
} board;

/* entry.S calls these two with the MMU off. The second returns the root page table. */
void board_read(const uint32_t *tree);
uint64_t *ram_make_tables(void);

/* From entry.S. */
void cpu_interrupt(void);

/* The registers are a 16550's, even on QEMU's board, which has a PL011. */
uint8_t uart_read(unsigned reg);
void uart_write(unsigned reg, uint8_t value);

static inline void cpu_relax(void)
{
	__asm__ volatile("yield");
}

/* In the upper half, which a VMM that saved too little of a vector register would lose. */
static inline uint64_t cpu_kept(void)
{
	uint64_t value;

	__asm__ volatile(".arch_extension simd\nmov %0, v31.d[1]" : "=r"(value));
	return value;
}

static inline void cpu_keep(uint64_t value)
{
	__asm__ volatile(".arch_extension simd\nmov v31.d[1], %0" : : "r"(value));
}
