#include "net/link.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netinet/in.h>
#include <netlink/route/addr.h>
#include <netlink/route/link/veth.h>
#include <netlink/route/neighbour.h>
#include <netlink/route/route.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <linux/if_tun.h>
#include <linux/nsfs.h>
#include <linux/virtio_net.h>

#include "base/io.h"
#include "base/util.h"
#include "net/conntrack.h"
#include "net/netlink.h"
#include "net/nft.h"
#include "wire/guest_network.h"

#define DNS_PORT 53

/* Names are unique on the host, so a link's name is its claim to its address among all stores. */
struct link_name {
	char text[IFNAMSIZ];
};

static struct link_name link_name(uint32_t address)
{
	struct link_name name;
	(void)snprintf(name.text, sizeof(name.text), LINK_NAME_PREFIX "%08x", address);
	return name;
}

static int open_namespace(const struct link *link, struct error *err)
{
	int space = ioctl(link->tap, TUNGETDEVNETNS);
	return space < 0 ? error_errno(err, "finding the namespace of its tap") : space;
}

/* A setting that this kernel lacks, such as IPv6's, is no failure. */
static int turn_on(int space, const char *setting, struct error *err)
{
	char path[96];
	(void)snprintf(path, sizeof(path), "/proc/sys/net/%s", setting);
	auto_fd int fd = netns_open(space, path, O_WRONLY);
	if (fd < 0 ? errno != ENOENT : write_full(fd, "1", 1) < 0)
		return error_errno(err, "turning on %s", path);
	return 0;
}

static int turn_on_for(const char *family, const char *device, const char *name, struct error *err)
{
	char setting[64];
	(void)snprintf(setting, sizeof(setting), "%s/conf/%s/%s", family, device, name);
	return turn_on(netns_hub(), setting, err);
}

/* Devices. */

/* Gives a device its address, which reaches `peer` alone, and brings it up. Returns its index. */
static int start_device(struct nl_sock *socket, const char *name, uint32_t address, uint32_t peer,
			struct error *err)
{
	struct ifreq request = { 0 };
	copy_text(request.ifr_name, name);
	int index = ioctl(nl_socket_get_fd(socket), SIOCGIFINDEX, &request) < 0
			    ? 0
			    : request.ifr_ifindex;
	auto_nl_address struct nl_addr *near = netlink_address(address);
	auto_nl_address struct nl_addr *far = netlink_address(peer);
	auto_nl_object struct rtnl_addr *assignment = rtnl_addr_alloc();
	auto_nl_object struct rtnl_link *device = rtnl_link_alloc();
	if (!index || !near || !far || !assignment || !device)
		return error_errno(err, "setting up %s", name);

	rtnl_addr_set_ifindex(assignment, index);
	rtnl_addr_set_local(assignment, near);
	rtnl_addr_set_peer(assignment, far);
	rtnl_link_set_ifindex(device, index);
	rtnl_link_set_flags(device, IFF_UP);
	if (netlink_check(rtnl_addr_add(socket, assignment, 0), "adding an address", err) < 0 ||
	    netlink_check(rtnl_link_add(socket, device, 0), "bringing a link up", err) < 0)
		return error_result(err);
	return index;
}

static int open_tun(int space, struct error *err)
{
	int fd = netns_open(space, "/dev/net/tun", O_RDWR | O_NONBLOCK);
	if (fd < 0)
		return error_set(
			err, ENOTSUP, "cannot open /dev/net/tun: %s; %s, or use --network none",
			strerrordesc_np(errno),
			errno == EACCES
				? "give it the usual mode 0666"
				: "load the module tun, pass the device into the container");
	return fd;
}

int link_check_rights(struct error *err)
{
	auto_fd int tun = netns_check(err) ?: open_tun(NETNS_HOST, err);
	return MIN(tun, 0);
}

/* Closing a persistent one does not wait for its removal: it goes with the namespace. */
static int open_tap(struct link *link, int space, bool persists, struct error *err)
{
	struct ifreq request = { .ifr_name = LINK_TAP,
				 .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR };
	struct ifreq mac = { .ifr_hwaddr = { ARPHRD_ETHER, GUEST_GATEWAY_MAC } };
	int header_size = sizeof(struct virtio_net_hdr_v1);

	link->tap = open_tun(space, err);
	if (link->tap < 0)
		return link->tap;
	if (ioctl(link->tap, TUNSETIFF, &request) < 0 ||
	    ioctl(link->tap, TUNSETPERSIST, (unsigned long)persists) < 0 ||
	    ioctl(link->tap, TUNSETVNETHDRSZ, &header_size) < 0 ||
	    ioctl(link->tap, TUNSETOFFLOAD, (unsigned long)TAP_OFFLOADS) < 0 ||
	    ioctl(link->tap, SIOCSIFHWADDR, &mac) < 0)
		return error_errno(err, "making a tap");
	return 0;
}

/* With no ARP, only a packet that is meant for a hibernated guest reaches its tap. */
static int start_tap(int space, struct error *err)
{
	uint32_t guest = ntohl(inet_addr(GUEST_ADDRESS));
	auto_netlink struct nl_sock *socket = netlink_open(space, NETLINK_ROUTE, err);
	int index =
		socket ? start_device(socket, LINK_TAP, ntohl(inet_addr(GUEST_GATEWAY)), guest, err)
		       : error_result(err);
	if (index < 0)
		return index;

	auto_nl_address struct nl_addr *address = netlink_address(guest);
	auto_nl_address struct nl_addr *mac = nl_addr_build(AF_LLC, GUEST_MAC, ETH_ALEN);
	auto_nl_object struct rtnl_neigh *neighbour = rtnl_neigh_alloc();
	if (!address || !mac || !neighbour)
		return error_errno(err, "setting up " LINK_TAP);
	rtnl_neigh_set_ifindex(neighbour, index);
	rtnl_neigh_set_dst(neighbour, address);
	rtnl_neigh_set_lladdr(neighbour, mac);
	rtnl_neigh_set_state(neighbour, NUD_PERMANENT);
	return netlink_check(rtnl_neigh_add(socket, neighbour, NLM_F_CREATE), "adding a neighbour",
			     err);
}

static int open_dns_socket(int space, int *fd, int type, struct error *err)
{
	struct sockaddr_in address = { AF_INET, htons(DNS_PORT), { inet_addr(GUEST_GATEWAY) } };

	*fd = netns_socket(space, AF_INET, type | SOCK_NONBLOCK, 0);
	if (*fd < 0 || setsockopt(*fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
	    bind(*fd, (void *)&address, sizeof(address)) < 0 ||
	    (type == SOCK_STREAM && listen(*fd, SOMAXCONN) < 0))
		return error_errno(err, "opening the guest's name server");
	return 0;
}

static int open_dns(struct link *link, int space, struct error *err)
{
	if (open_dns_socket(space, &link->dns_udp, SOCK_DGRAM, err) < 0)
		return error_result(err);
	return open_dns_socket(space, &link->dns_tcp, SOCK_STREAM, err);
}

static struct link *new_link(struct error *err)
{
	struct link *link = malloc(sizeof(*link));
	if (link)
		*link = (struct link){ .tap = -1, .dns_udp = -1, .dns_tcp = -1 };
	else
		error_format_errno(err, "making a network");
	return link;
}

struct link *link_create(struct error *err)
{
	auto_link struct link *link = new_link(err);
	auto_fd int space = link ? netns_create(err) : -1;

	/* IPv6's chatter would wake every sleeper. Without rp_filter, a guest's ARP could fill the
	 * table of neighbours that all namespaces share. */
	if (space < 0 || turn_on(space, "ipv6/conf/default/disable_ipv6", err) < 0 ||
	    turn_on(space, "ipv4/conf/all/rp_filter", err) < 0 ||
	    turn_on(space, "ipv4/conf/default/rp_filter", err) < 0 ||
	    turn_on(space, "ipv4/ip_forward", err) < 0 || open_tap(link, space, true, err) < 0 ||
	    start_tap(space, err) < 0 || open_dns(link, space, err) < 0)
		return NULL;
	return take_ptr(link);
}

static int open_callers_namespace(const char *path, struct error *err)
{
	struct stat theirs, ours;
	auto_fd int space = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	if (space < 0 || fstat(space, &theirs) < 0 || stat("/proc/self/ns/net", &ours) < 0)
		return error_errno(err, "opening it");
	if (ioctl(space, NS_GET_NSTYPE) != CLONE_NEWNET || theirs.st_ino == ours.st_ino)
		return error_set(err, EINVAL, "it is no network namespace, or is the host's own");
	return take_fd(&space);
}

struct link *link_create_in(const char *path, int tap, struct error *err)
{
	auto_link struct link *link = new_link(err);
	if (!link) {
		close_fd(&tap);
		return NULL;
	}
	link->tap = tap;
	if (tap >= 0)
		return take_ptr(link);

	auto_fd int space = open_callers_namespace(path, err);
	if (space < 0 || open_tap(link, space, false, err) < 0 ||
	    turn_on(space, "ipv6/conf/" LINK_TAP "/disable_ipv6", err) < 0 ||
	    start_tap(space, err) < 0) {
		error_prefix(err, "the network namespace %s%s", path,
			     err->code == EBUSY ? " has a VM already" : "");
		return NULL;
	}
	return take_ptr(link);
}

void link_close(struct link **link)
{
	if (!*link)
		return;
	close_fd(&(*link)->tap);
	close_fd(&(*link)->dns_udp);
	close_fd(&(*link)->dns_tcp);
	free(take_ptr(*link));
}

/* Joining the host. */

/* The host's table reads the VM's address from this MAC address. Being set, udev leaves it. */
static int add_pair(struct nl_sock *socket, uint32_t group, uint32_t address, int space,
		    struct error *err)
{
	uint8_t bytes[ETH_ALEN] = {
		0x02, 0x76, address >> 24, address >> 16, address >> 8, address
	};
	auto_nl_address struct nl_addr *mac = nl_addr_build(AF_LLC, bytes, sizeof(bytes));
	auto_nl_object struct rtnl_link *pair = mac ? rtnl_link_veth_alloc() : NULL;
	if (!pair)
		return error_errno(err, "making a veth pair");

	auto_nl_object struct rtnl_link *peer = rtnl_link_veth_get_peer(pair);
	rtnl_link_set_name(pair, link_name(address).text);
	rtnl_link_set_group(pair, group);
	rtnl_link_set_addr(pair, mac);
	rtnl_link_set_name(peer, LINK_UPLINK);
	rtnl_link_set_ns_fd(peer, space);
	/* By default each has a queue for every CPU. */
	for (struct rtnl_link *end = pair; end; end = end == pair ? peer : NULL) {
		rtnl_link_set_num_tx_queues(end, 1);
		rtnl_link_set_num_rx_queues(end, 1);
	}

	int result = rtnl_link_add(socket, pair, NLM_F_CREATE | NLM_F_EXCL);
	if (result == -NLE_EXIST)
		return error_set(err, EEXIST, "the address %s is taken",
				 address_text(address).text);
	return netlink_check(result, "making a veth pair", err);
}

static int add_default_route(struct nl_sock *socket, uint32_t gateway, struct error *err)
{
	auto_nl_address struct nl_addr *anywhere = netlink_address(0);
	auto_nl_address struct nl_addr *via = netlink_address(gateway);
	auto_nl_object struct rtnl_route *route = anywhere && via ? rtnl_route_alloc() : NULL;
	struct rtnl_nexthop *hop = route ? rtnl_route_nh_alloc() : NULL;
	if (!hop)
		return error_errno(err, "adding a route");

	nl_addr_set_prefixlen(anywhere, 0);
	rtnl_route_set_dst(route, anywhere);
	rtnl_route_nh_set_gateway(hop, via);
	rtnl_route_add_nexthop(route, hop);
	return netlink_check(rtnl_route_add(socket, route, 0), "adding a route", err);
}

static int start_pair(struct link *link, int space, struct link_site site, struct error *err)
{
	uint32_t address = link->address;
	struct link_name name = link_name(address);
	auto_netlink struct nl_sock *hub = netlink_open(netns_hub(), NETLINK_ROUTE, err);

	link->host_address = site.host_address;
	/* route_localnet lets a port that is published on the host's loopback lead here. */
	if (!hub || add_pair(hub, site.group, address, space, err) < 0 ||
	    turn_on_for("ipv6", name.text, "disable_ipv6", err) < 0 ||
	    turn_on_for("ipv4", name.text, "route_localnet", err) < 0 ||
	    turn_on(netns_hub(), "ipv4/ip_forward", err) < 0)
		return error_result(err);
	return start_device(hub, name.text, site.host_address, address, err);
}

static int start_uplink(const struct link *link, struct nl_sock *inside, struct error *err)
{
	if (start_device(inside, LINK_UPLINK, link->address, link->host_address, err) < 0)
		return error_result(err);
	return add_default_route(inside, link->host_address, err);
}

int link_join(struct link *link, struct link_site site, struct error *err)
{
	auto_fd int space = open_namespace(link, err);
	auto_netlink struct nl_sock *inside =
		space < 0 ? NULL : netlink_open(space, NETLINK_ROUTE, err);

	/* A rollback takes the guest's connections out of their windows. */
	if (!inside || start_pair(link, space, site, err) < 0 ||
	    link_rules_install(space, link->address, site.host_address, &(struct link_policy){ 0 },
			       err) < 0 ||
	    turn_on(space, "netfilter/nf_conntrack_tcp_be_liberal", err) < 0)
		return error_result(err);
	link->has_default_policy = true;
	return start_uplink(link, inside, err);
}

/* The daemon that made the link may have had another subnet. */
static int find_host_address(struct link *link, struct error *err)
{
	struct ifreq request = { .ifr_name = LINK_UPLINK };
	struct sockaddr_in peer;

	if (ioctl(link->dns_udp, SIOCGIFDSTADDR, &request) < 0)
		return error_errno(err, "finding the host's address on its link");
	memcpy(&peer, &request.ifr_dstaddr, sizeof(peer));
	link->host_address = ntohl(peer.sin_addr.s_addr);
	return 0;
}

/* The last daemon's hub went with it, and the kernel may not yet have removed its veth pairs. */
static int join_new_hub(struct link *link, struct link_site site, struct error *err)
{
	auto_fd int space = open_namespace(link, err);
	auto_netlink struct nl_sock *inside =
		space < 0 ? NULL : netlink_open(space, NETLINK_ROUTE, err);
	auto_nl_object struct rtnl_link *old = NULL;
	if (!inside)
		return error_result(err);

	if (rtnl_link_get_kernel(inside, 0, LINK_UPLINK, &old) == 0)
		rtnl_link_delete(inside, old);
	link_remove_remains(site, link->address);
	return start_pair(link, space, site, err) < 0 ? error_result(err)
						      : start_uplink(link, inside, err);
}

struct link *link_adopt(int tap, struct error *err)
{
	auto_link struct link *link = new_link(err);
	if (!link) {
		close(tap);
		return NULL;
	}
	link->tap = tap;

	auto_fd int space = open_namespace(link, err);
	if (space < 0 || open_dns(link, space, err) < 0)
		return NULL;
	return take_ptr(link);
}

int link_rejoin(struct link *link, struct link_site site, struct error *err)
{
	return netns_is_rootless() ? join_new_hub(link, site, err) : find_host_address(link, err);
}

void link_inherit_flows(const struct link *link)
{
	struct error ignored; /* The guest's side of those connections is then reset. */
	auto_fd int space = open_namespace(link, &ignored);
	auto_netlink struct nl_sock *inside =
		space < 0 ? NULL : netlink_open(space, NETLINK_NETFILTER, &ignored);
	if (inside)
		conntrack_copy_address(link->address, inside);
}

int link_set_policy(struct link *link, const struct link_policy *policy, struct error *err)
{
	bool is_default = link_policy_is_default(policy);
	if (is_default && link->has_default_policy)
		return 0;

	auto_fd int space = open_namespace(link, err);
	if (space < 0 ||
	    link_rules_install(space, link->address, link->host_address, policy, err) < 0)
		return error_wrap(err, "setting its network policy");
	link->has_default_policy = is_default;
	return 0;
}

int link_run_rules(const struct link *link, const char *commands, struct error *err)
{
	auto_fd int space = open_namespace(link, err);
	return space < 0 ? space : nft_run_in(space, commands, NULL, err);
}

int link_translate_private(const struct link *link, uint32_t tag, const struct private_view *view,
			   struct error *err)
{
	auto_fd int space = open_namespace(link, err);
	return space < 0 ? space : link_rules_install_private(space, tag, view, err);
}

void link_remove_remains(struct link_site site, uint32_t address)
{
	struct error ignored;
	auto_netlink struct nl_sock *socket = netlink_open(netns_hub(), NETLINK_ROUTE, &ignored);
	auto_nl_object struct rtnl_link *found = NULL;

	if (socket && rtnl_link_get_kernel(socket, 0, link_name(address).text, &found) == 0 &&
	    rtnl_link_get_group(found) == site.group)
		rtnl_link_delete(socket, found);
}
