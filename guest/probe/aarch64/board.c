/* Finds RAM, the GIC and the UART in the device tree, whose cells must come in twos. */
#include <linux/serial_reg.h>

#include "cpu.h"

#define FDT_BEGIN_NODE 1
#define FDT_PROPERTY 3
#define FDT_END 9

#define PL011_DATA 0x00
#define PL011_FLAGS 0x18
#define PL011_MASK 0x38
#define PL011_EMPTY 0x10
#define PL011_RECEIVED 0x10

struct board board;

struct node {
	const char *kind; /* The first "compatible", or the "device_type". */
	const uint32_t *reg, *interrupts;
};

static uint32_t cell(const uint32_t *at)
{
	return __builtin_bswap32(*at);
}

static uint64_t wide(const uint32_t *at)
{
	return (uint64_t)cell(at) << 32 | cell(at + 1);
}

static bool is(const char *text, const char *wanted)
{
	while (*wanted && *text == *wanted)
		text++, wanted++;
	return *text == *wanted;
}

static void take(const struct node *node)
{
	if (!node->kind || !node->reg)
		return;
	if (is(node->kind, "memory") && board.ram_ranges < MAX_RAM_RANGES) {
		board.ram[board.ram_ranges].address = wide(node->reg);
		board.ram[board.ram_ranges++].size = wide(node->reg + 2);
	} else if (is(node->kind, "arm,gic-v3")) {
		board.distributor = wide(node->reg);
		board.redistributor = wide(node->reg + 4);
	} else if (node->interrupts &&
		   (is(node->kind, "ns16550a") || is(node->kind, "arm,pl011"))) {
		board.uart = wide(node->reg);
		board.uart_line = cell(node->interrupts + 1);
		board.is_pl011 = is(node->kind, "arm,pl011");
	}
}

/* A node's properties come before its children, so the next node or the end completes it. */
void board_read(const uint32_t *tree)
{
	const char *names = (const char *)tree + cell(tree + 3);
	const uint32_t *at = tree + cell(tree + 2) / 4;
	struct node node = { 0 };

	for (uint32_t token; (token = cell(at++)) != FDT_END;) {
		if (token == FDT_BEGIN_NODE) {
			take(&node);
			node = (struct node){ 0 };
			while (cell(at++) & 0xff)
				;
		} else if (token == FDT_PROPERTY) {
			const char *name = names + cell(at + 1);
			if (is(name, "compatible") || is(name, "device_type"))
				node.kind = (const char *)(at + 2);
			else if (is(name, "reg"))
				node.reg = at + 2;
			else if (is(name, "interrupts"))
				node.interrupts = at + 2;
			at += 2 + (cell(at) + 3) / 4;
		}
	}
	take(&node);
}

uint8_t uart_read(unsigned reg)
{
	uintptr_t uart = DEVICES + board.uart;

	if (!board.is_pl011)
		return *(volatile uint8_t *)(uart + reg);
	if (reg == UART_RX)
		return mmio_read(uart + PL011_DATA);
	return UART_LSR_THRE | (mmio_read(uart + PL011_FLAGS) & PL011_EMPTY ? 0 : UART_LSR_DR);
}

void uart_write(unsigned reg, uint8_t value)
{
	uintptr_t uart = DEVICES + board.uart;

	if (!board.is_pl011)
		*(volatile uint8_t *)(uart + reg) = value;
	else if (reg == UART_TX)
		mmio_write(uart + PL011_DATA, value);
	else if (reg == UART_IER)
		mmio_write(uart + PL011_MASK, PL011_RECEIVED);
}
