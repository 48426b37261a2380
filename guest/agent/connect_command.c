#include "connect_command.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>

#include "base/io.h"
#include "base/util.h"
#include "support.h"

static int connect_to(const void *address, socklen_t size)
{
	auto_fd int fd = socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM, 0);
	if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)) < 0 ||
	    connect(fd, address, size) < 0)
		return -1;
	return take_fd(&fd);
}

/* A server that was told "localhost" may listen on either. */
static int connect_to_loopback(uint16_t port)
{
	struct sockaddr_in four = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) } };
	struct sockaddr_in6 six = { AF_INET6, htons(port), .sin6_addr = IN6ADDR_LOOPBACK_INIT };

	int fd = connect_to(&four, sizeof(four));
	int cause = errno;
	if (fd < 0)
		fd = connect_to(&six, sizeof(six));
	errno = cause;
	return fd;
}

static void copy(int from, int to)
{
	char bytes[32 * KIB];
	for (ssize_t size; (size = read(from, bytes, sizeof(bytes))) > 0;)
		if (write_full(to, bytes, (size_t)size) < 0)
			return;
}

int connect_command(int argc, char **argv)
{
	uint64_t port;
	if (argc != 2 || !parse_number(argv[1], UINT16_MAX, &port))
		return STATUS_REFUSED;

	int server = connect_to_loopback((uint16_t)port);
	pid_t sender = server < 0 ? -1 : fork();
	if (sender < 0) {
		dprintf(STDERR_FILENO, "cannot connect to port %s of the guest's loopback: %m\n",
			argv[1]);
		return EXIT_FAILURE;
	}

	if (sender == 0) {
		copy(STDIN_FILENO, server);
		shutdown(server, SHUT_WR);
	} else {
		copy(server, STDOUT_FILENO);
		kill(sender, SIGKILL);
	}
	return EXIT_SUCCESS;
}
