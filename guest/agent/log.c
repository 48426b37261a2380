#include "log.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "connection.h"
#include "support.h"

static struct connection *host_log;

static void on_close(void *unused)
{
	(void)unused;
	host_log = NULL;
}

void log_open(void)
{
	int socket = connect_to_host(HOST_PORT_LOG);
	if (socket < 0)
		die("cannot reach the host over vsock; a modular kernel needs "
		    "kernel/modules-initrd");
	host_log = connection_new(socket);
	host_log->on_close = on_close;
}

bool log_full(void)
{
	return host_log && connection_full(host_log);
}

void log_write(const void *bytes, size_t size)
{
	if (host_log)
		connection_write(host_log, bytes, size);
}

void log_line(const char *format, ...)
{
	char line[1024] = "vmfork-agent: ";
	size_t size = strlen(line);

	va_list args;
	va_start(args, format);
	(void)vsnprintf(line + size, sizeof(line) - size, format, args);
	va_end(args);

	size = strlen(line);
	line[size] = '\n';
	log_write(line, size + 1);
}
