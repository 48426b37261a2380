#include "serial.h"

#include <linux/serial_reg.h>
#include <stddef.h>

#include "cpu.h"

/* The FIFO is left as it is, because enabling it discards input that has already arrived. */
void serial_setup(void)
{
	uart_write(UART_LCR, UART_LCR_WLEN8);
	uart_write(UART_MCR, UART_MCR_DTR | UART_MCR_RTS | UART_MCR_OUT2);
	uart_write(UART_IER, UART_IER_RDI);
}

const char *serial_poll_line(void)
{
	static char line[SERIAL_MAX_LINE + 2];
	static size_t length;

	if (!serial_interrupted)
		return NULL;
	serial_interrupted = false;

	while (uart_read(UART_LSR) & UART_LSR_DR) {
		char c = uart_read(UART_RX);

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
		while (!(uart_read(UART_LSR) & UART_LSR_THRE))
			;
		uart_write(UART_TX, *text);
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
