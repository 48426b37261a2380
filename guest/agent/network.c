#include "network.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <net/route.h>
#include <poll.h>

#include "base/io.h"
#include "base/util.h"
#include "log.h"
#include "support.h"
#include "wire/guest_network.h"

#define INTERFACE "eth0"
#define RESOLV_CONF "/etc/resolv.conf"

static struct sockaddr address_of(const char *text)
{
	struct sockaddr_in inet = { .sin_family = AF_INET, .sin_addr.s_addr = inet_addr(text) };
	struct sockaddr address;
	memcpy(&address, &inet, sizeof(address));
	return address;
}

static int start_interface(int fd)
{
	struct ifreq address = { .ifr_name = INTERFACE, .ifr_addr = address_of(GUEST_ADDRESS) };
	struct ifreq mask = { .ifr_name = INTERFACE, .ifr_netmask = address_of(GUEST_NETMASK) };
	struct ifreq up = { .ifr_name = INTERFACE, .ifr_flags = IFF_UP | IFF_MULTICAST };
	struct arpreq gateway = {
		.arp_pa = address_of(GUEST_GATEWAY),
		.arp_ha = { ARPHRD_ETHER, GUEST_GATEWAY_MAC },
		.arp_flags = ATF_PERM | ATF_COM,
		.arp_dev = INTERFACE,
	};
	struct rtentry route = {
		.rt_dst = address_of("0.0.0.0"),
		.rt_genmask = address_of("0.0.0.0"),
		.rt_gateway = address_of(GUEST_GATEWAY),
		.rt_flags = RTF_UP | RTF_GATEWAY,
	};

	/* The host carries no IPv6, whose chatter would keep the VM from being idle. */
	(void)write_setting(AT_FDCWD, "/proc/sys/net/ipv6/conf/" INTERFACE "/disable_ipv6", "1");
	/* So that with no network a connection fails at once. */
	if (write_setting(AT_FDCWD,
			  "/proc/sys/net/ipv4/conf/" INTERFACE "/ignore_routes_with_linkdown",
			  "1") < 0 ||
	    ioctl(fd, SIOCSIFADDR, &address) < 0 || ioctl(fd, SIOCSIFNETMASK, &mask) < 0 ||
	    ioctl(fd, SIOCSIFFLAGS, &up) < 0 || ioctl(fd, SIOCSARP, &gateway) < 0)
		return -1;
	return ioctl(fd, SIOCADDRT, &route);
}

/* An image's own is that of the machine that built it, or a link to a file that is not there. */
static int replace_resolv_conf(const struct frame *request)
{
	(void)unlink(RESOLV_CONF);
	auto_fd int fd = open(RESOLV_CONF, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
	int result = dprintf(fd, "# Set by vmfork at each boot.\nnameserver " GUEST_GATEWAY "\n");

	for (const char *line = NULL; result > 0 && (line = frame_next(request, "resolver", line));)
		result = dprintf(fd, "%s\n", line);
	return result;
}

int network_start(const struct frame *request, struct error *err)
{
	struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	auto_fd int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0 || ioctl(fd, SIOCSIFFLAGS, &loopback) < 0)
		return error_errno(err, "cannot bring up the guest's loopback interface");

	/* A guest whose kernel lacks the driver is still good for everything else. */
	if (start_interface(fd) < 0)
		log_line("cannot set up " INTERFACE ", which needs virtio_net: %s",
			 strerror(errno));
	else if (replace_resolv_conf(request) < 0)
		log_line("cannot write " RESOLV_CONF ": %s", strerror(errno));
	return 0;
}

int network_await_link(int stream, const struct frame *request, struct error *err)
{
	struct sockaddr gateway = address_of(GUEST_GATEWAY);
	uint64_t deadline = now_ns() + 3 * NS_PER_S;
	auto_fd int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	(void)request;
	while (connect(fd, &gateway, sizeof(gateway)) < 0 && now_ns() < deadline)
		poll(NULL, 0, 5);
	return frame_send(stream, AGENT_OK, NULL, 0, err);
}
