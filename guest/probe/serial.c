#include "serial.h"

#include <stddef.h>

#include "cpu.h"

#define UART_DATA 0x3f8
#define UART_IER 0x3f9
#define UART_LCR 0x3fb
#define UART_MCR 0x3fc
#define UART_LSR 0x3fd

#define IER_RECEIVED 0x01
#define LCR_8N1 0x03
#define MCR_DTR_RTS_OUT2 0x0b
#define LSR_RECEIVED 0x01
#define LSR_CAN_SEND 0x20

/* The FIFO is left as it is, because enabling it discards input that has already arrived. */
void serial_setup(void)
{
	outb(UART_LCR, LCR_8N1);
	outb(UART_MCR, MCR_DTR_RTS_OUT2);
	outb(UART_IER, IER_RECEIVED);
}

const char *serial_poll_line(void)
{
	static char line[SERIAL_MAX_LINE + 2];
	static size_t length;

	if (!serial_interrupted)
		return NULL;
	serial_interrupted = false;

	while (inb(UART_LSR) & LSR_RECEIVED) {
		char c = inb(UART_DATA);

		if (c == '\n' || c == '\r') {
			line[length] = '\0';
			length = 0;
			/* The interrupt is an edge: there is no other until the UART is empty. */
			serial_interrupted = true;
			return line;
		}
		if (length <= SERIAL_MAX_LINE)
			line[length++] = c ? c : '?';
	}
	return NULL;
}

void serial_print(const char *text)
{
	for (; *text; text++) {
		while (!(inb(UART_LSR) & LSR_CAN_SEND))
			;
		outb(UART_DATA, *text);
	}
}

void serial_print_number(uint64_t number)
{
	char digits[sizeof("18446744073709551615")];
	char *first = &digits[sizeof(digits) - 1];

	*first = '\0';
	do {
		*--first = '0' + number % 10;
		number /= 10;
	} while (number);
	serial_print(first);
}
