/* Lines to and from the 16550. */
#pragma once

#include <stdint.h>

#define SERIAL_MAX_LINE 127

void serial_setup(void);

/*
 * The next line if all of it has arrived, or NULL. It is valid until the next call. A line that is
 * too long comes cut to SERIAL_MAX_LINE + 1 characters.
 */
const char *serial_poll_line(void);

void serial_print(const char *text);
void serial_print_number(uint64_t number);
