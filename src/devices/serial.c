#include "devices/serial.h"

#include <linux/serial_reg.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

#include "base/util.h"

#define IIR_FIFOS_ENABLED 0xc0

#define BURST_SIZE 512
#define MAX_REST_NS (20 * NS_PER_MS)

static uint8_t pending_interrupt(const struct serial *serial)
{
	if (serial->interrupt_enable & UART_IER_RDI && serial->input_size > 0)
		return UART_IIR_RDI;
	if (serial->interrupt_enable & UART_IER_THRI && serial->transmit_interrupt &&
	    !serial->resting)
		return UART_IIR_THRI;
	return UART_IIR_NO_INT;
}

static void update_line(struct serial *serial)
{
	bool raised = pending_interrupt(serial) != UART_IIR_NO_INT;
	if (raised && !serial->line_raised)
		serial->host->interrupt(serial->host, serial->irq);
	serial->line_raised = raised;
}

/* The console is edge-triggered, and read again whenever the guest has emptied the buffer. */
static void read_console(struct serial *serial)
{
	if (serial->console.fd < 0 || serial->input_size == SERIAL_INPUT_SIZE)
		return;

	ssize_t size = recv(serial->console.fd, serial->input + serial->input_size,
			    SERIAL_INPUT_SIZE - serial->input_size, MSG_DONTWAIT);
	if (size > 0)
		serial->input_size += (uint8_t)size;
}

static void on_console(struct watch *watch, uint32_t events)
{
	(void)events;
	struct serial *serial = container_of(watch, struct serial, console);
	read_console(serial);
	update_line(serial);
}

static uint8_t receive(struct serial *serial)
{
	if (serial->input_size == 0)
		return 0;

	uint8_t byte = serial->input[0];
	memmove(serial->input, serial->input + 1, --serial->input_size);
	if (serial->input_size == 0) {
		update_line(serial);
		read_console(serial);
	}
	return byte;
}

/*
 * If the port always asked for more at once, a flood from one vCPU would keep another in its
 * interrupt handler for ever. So after each burst it rests for about as long as that took.
 */
static void pace(struct serial *serial)
{
	if (serial->burst_size++ == 0)
		serial->burst_began = now_ns();
	if (serial->burst_size < BURST_SIZE)
		return;

	uint64_t rest = MIN(now_ns() - serial->burst_began + 1, MAX_REST_NS);
	serial->resting =
		timerfd_settime(serial->rest.fd, 0,
				&(struct itimerspec){ .it_value.tv_nsec = (long)rest }, NULL) == 0;
	serial->burst_size = 0;
}

static void on_rested(struct watch *watch, uint32_t events)
{
	(void)events;
	struct serial *serial = container_of(watch, struct serial, rest);
	serial->resting = false;
	update_line(serial);
}

static void transmit(struct serial *serial, uint8_t byte)
{
	if (!(serial->modem_control & UART_MCR_LOOP)) {
		/* The log first, so that whoever has seen the console finds the text there too. */
		guest_log_write(serial->host->log, &byte, 1);
		if (serial->console.fd >= 0)
			send(serial->console.fd, &byte, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
	} else if (serial->input_size < SERIAL_INPUT_SIZE) {
		serial->input[serial->input_size++] = byte;
	}

	if (serial->interrupt_enable & UART_IER_THRI)
		pace(serial);

	/* The holding register fills and empties at once. */
	serial->transmit_interrupt = false;
	update_line(serial);
	serial->transmit_interrupt = true;
}

static uint8_t modem_status(const struct serial *serial)
{
	uint8_t control = serial->modem_control;
	if (!(control & UART_MCR_LOOP))
		return UART_MSR_DCD | UART_MSR_DSR | UART_MSR_CTS;

	return (control & UART_MCR_RTS ? UART_MSR_CTS : 0) |
	       (control & UART_MCR_DTR ? UART_MSR_DSR : 0) |
	       (control & UART_MCR_OUT1 ? UART_MSR_RI : 0) |
	       (control & UART_MCR_OUT2 ? UART_MSR_DCD : 0);
}

static uint8_t read_register(struct serial *serial, uint16_t offset)
{
	switch (offset) {
	case UART_RX:
		return receive(serial);
	case UART_IER:
		return serial->interrupt_enable;
	case UART_IIR: {
		uint8_t pending = pending_interrupt(serial);
		if (pending == UART_IIR_THRI)
			serial->transmit_interrupt = false;
		return pending | IIR_FIFOS_ENABLED;
	}
	case UART_LCR:
		return serial->line_control;
	case UART_MCR:
		return serial->modem_control;
	case UART_LSR:
		return UART_LSR_TEMT | UART_LSR_THRE | (serial->input_size ? UART_LSR_DR : 0);
	case UART_MSR:
		return modem_status(serial);
	default:
		return serial->scratch;
	}
}

static void write_register(struct serial *serial, uint16_t offset, uint8_t value)
{
	switch (offset) {
	case UART_TX:
		transmit(serial, value);
		break;
	case UART_IER:
		if (value & ~serial->interrupt_enable & UART_IER_THRI)
			serial->transmit_interrupt = true;
		serial->interrupt_enable = value & 0x0f;
		break;
	case UART_LCR:
		serial->line_control = value;
		break;
	case UART_MCR:
		serial->modem_control = value & 0x1f;
		break;
	case UART_SCR:
		serial->scratch = value;
		break;
	default:
		break;
	}
}

void serial_io(struct serial *serial, uint16_t offset, uint8_t *byte, bool write)
{
	bool divisor = serial->line_control & UART_LCR_DLAB && offset <= UART_DLM;

	if (divisor && write)
		serial->divisor[offset] = *byte;
	else if (divisor)
		*byte = serial->divisor[offset];
	else if (write)
		write_register(serial, offset, *byte);
	else
		*byte = read_register(serial, offset);
	update_line(serial);
}

int serial_init(struct serial *serial, struct device_host *host, uint32_t irq, struct error *err)
{
	*serial = (struct serial){
		.host = host,
		.irq = irq,
		.console = { -1, on_console },
		.rest = { timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), on_rested },
		.line_control = UART_LCR_WLEN8,
		.divisor = { 1, 0 },
	};
	if (serial->rest.fd < 0)
		return error_errno(err, "creating a timer");
	return loop_add(host->loop, &serial->rest, EPOLLIN | EPOLLET, err);
}

int serial_join(struct serial *serial, int fd, struct error *err)
{
	loop_close(serial->host->loop, &serial->console);
	serial->console.fd = fd;
	return loop_add(serial->host->loop, &serial->console, EPOLLIN | EPOLLET, err);
}

bool serial_has_console(const struct serial *serial)
{
	return serial->console.fd >= 0 && poll(&(struct pollfd){ serial->console.fd }, 1, 0) == 0;
}

void serial_transfer(struct serial *serial, struct state *state)
{
	state_section(state, "UART", 0);
	state_field(state, serial->interrupt_enable);
	state_field(state, serial->line_control);
	state_field(state, serial->modem_control);
	state_field(state, serial->scratch);
	state_field(state, serial->divisor);
	state_flag(state, &serial->transmit_interrupt);
	state_field(state, serial->input_size);
	state_field(state, serial->input);
	state_require(state, serial->input_size <= SERIAL_INPUT_SIZE, "too much serial input");
}

void serial_restored(struct serial *serial)
{
	update_line(serial);
}
