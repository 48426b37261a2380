#include "net/port.h"

#include <netinet/in.h>

#include <linux/filter.h>

#include "base/util.h"
#include "net/conntrack.h"

static int refuse(const struct port *port, struct error *err)
{
	if (errno == EADDRINUSE && port->host)
		error_format(
			err, EADDRINUSE,
			"it is in use; stop whatever has it, or let host port 0 pick a free one");
	else if (errno == EACCES)
		error_format(err, EPERM,
			     "ports below net.ipv4.ip_unprivileged_port_start need root; choose a "
			     "higher one");
	else if (errno == EADDRNOTAVAIL)
		error_format(err, EINVAL, "this host has no such address");
	else
		error_format_errno(err, "binding it");
	return error_wrap(err, "cannot publish port %s:%u/%s", address_text(port->address).text,
			  port->host, protocol_name(port->protocol));
}

/* SO_REUSEADDR looks past a former server's TIME_WAIT, and then only listening keeps others out. */
int port_reserve(struct port *port, struct error *err)
{
	int tcp = port->protocol == IPPROTO_TCP;
	struct sockaddr_in address = { AF_INET, htons(port->host), { htonl(port->address) } };
	socklen_t size = sizeof(address);

	auto_fd int fd =
		socket(AF_INET, (tcp ? SOCK_STREAM : SOCK_DGRAM) | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &tcp, sizeof(tcp)) < 0 ||
	    setsockopt(fd, IPPROTO_IP, IP_PKTINFO, &(int){ !tcp }, sizeof(int)) < 0 ||
	    bind(fd, (void *)&address, size) < 0 || (tcp && listen(fd, SOMAXCONN) < 0) ||
	    getsockname(fd, (void *)&address, &size) < 0)
		return refuse(port, err);
	port->host = ntohs(address.sin_port);
	return take_fd(&fd);
}

void port_opened(const struct port *port, int socket)
{
	struct sock_fprog drop_all = { 1, &(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, 0) };
	setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &drop_all, sizeof(drop_all));

	if (port->protocol == IPPROTO_UDP)
		conntrack_forget_udp_port(port->address, port->host);
	else
		for (int client; (client = accept4(socket, NULL, NULL, SOCK_CLOEXEC)) >= 0;)
			close(client);
}
