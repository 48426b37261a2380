/* A 16550A UART. Its output goes to the log, and to a console if one is joined. */
#pragma once

#include "devices/device.h"

#define SERIAL_INPUT_SIZE 64

struct serial {
	struct device_host *host;
	uint32_t irq;
	struct watch console;

	uint8_t interrupt_enable;
	uint8_t line_control;
	uint8_t modem_control;
	uint8_t scratch;
	uint8_t divisor[2];
	bool transmit_interrupt; /* The "ready to send" interrupt is pending. */
	bool line_raised;
	uint8_t input_size;
	uint8_t input[SERIAL_INPUT_SIZE];

	/*
	 * After a burst of output the UART rests: the "ready to send" interrupt is held back until
	 * the timer `rest` fires. These fields are not saved.
	 */
	struct watch rest;
	bool resting;
	uint32_t burst_size;
	uint64_t burst_began;
};

int serial_init(struct serial *serial, struct device_host *host, uint32_t irq, struct error *err);
void serial_io(struct serial *serial, uint16_t offset, uint8_t *byte, bool write);

/*
 * Takes ownership of the socket `fd` as the console, replacing any earlier one. A console that
 * reads too slowly loses output.
 */
int serial_join(struct serial *serial, int fd, struct error *err);

bool serial_has_console(const struct serial *serial);

void serial_transfer(struct serial *serial, struct state *state);

/* After the interrupt controllers are restored: repeats an interrupt that was pending. */
void serial_restored(struct serial *serial);
