#include "net/netlink.h"

#include <netinet/in.h>

#include "base/util.h"

int netlink_check(int result, const char *doing, struct error *err)
{
	if (result >= 0)
		return 0;
	return error_set(err, result == -NLE_PERM ? EPERM : EIO, "%s: %s", doing,
			 nl_geterror(result));
}

struct nl_sock *netlink_open(int space, int protocol, struct error *err)
{
	auto_netlink struct nl_sock *socket = nl_socket_alloc();
	auto_fd int fd = socket ? netns_socket(space, AF_NETLINK, SOCK_RAW, protocol) : -1;

	if (fd < 0 || bind(fd, &(struct sockaddr){ AF_NETLINK }, sizeof(struct sockaddr)) < 0) {
		error_format_errno(err, "opening netlink");
		return NULL;
	}
	if (netlink_check(nl_socket_set_fd(socket, protocol, fd), "opening netlink", err) < 0)
		return NULL;
	take_fd(&fd);
	return take_ptr(socket);
}

struct nl_addr *netlink_address(uint32_t address)
{
	return nl_addr_build(AF_INET, &(uint32_t){ htonl(address) }, sizeof(address));
}

uint32_t netlink_ipv4(const struct nl_addr *address)
{
	uint32_t bytes = 0;
	if (address && nl_addr_get_len(address) == sizeof(bytes))
		memcpy(&bytes, nl_addr_get_binary_addr(address), sizeof(bytes));
	return ntohl(bytes);
}
