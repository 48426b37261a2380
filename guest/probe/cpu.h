/*
 * The processor: interrupts, sleep and the clock. Each architecture's folder has these functions
 * and those of ram.h. Only the first vCPU is used.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* It has DISK_BASE, cpu_relax(), uart_read() and uart_write(), and cpu_keep() and cpu_kept(). */
#include "arch.h"

#define TICK_NS 1000000

/* Set by the UART's interrupt. Whoever then drains the UART clears it first. */
extern volatile bool serial_interrupted;

/* entry.S calls this, with what the loader gave it. */
_Noreturn void probe_main(const void *boot, bool pvh);

void cpu_route_interrupts(void);

/* Starts or stops an interrupt every TICK_NS. */
void cpu_set_tick(bool on);

/* Halts until the next interrupt, unless `serial_interrupted` is set. */
void cpu_sleep(void);

_Noreturn void cpu_reset(void);
_Noreturn void cpu_crash(void);

/* The CPU's own counter, which runs during a pause. */
uint64_t cpu_now_ns(void);

static inline uint32_t mmio_read(uintptr_t address)
{
	return *(volatile uint32_t *)address;
}

static inline void mmio_write(uintptr_t address, uint32_t value)
{
	*(volatile uint32_t *)address = value;
}
