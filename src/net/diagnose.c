#include "net/diagnose.h"

#include <net/if.h>
#include <netlink/route/route.h>

#include "base/util.h"
#include "net/link.h"
#include "net/netlink.h"

/* A route as wide as this stands in for the default one, as a VPN's two halves do. */
#define WIDEST_CLASH 8

static int check_route(struct rtnl_route *route, struct range subnet, struct error *err)
{
	const struct nl_addr *destination = rtnl_route_get_dst(route);
	struct range range = { netlink_ipv4(destination),
			       (uint8_t)nl_addr_get_prefixlen(destination) };
	if (range.prefix < WIDEST_CLASH ||
	    !(range_has(range, subnet.first) || range_has(subnet, range.first)))
		return 0;

	char device[IFNAMSIZ] = "no device";
	if (rtnl_route_get_nnexthops(route) > 0)
		if_indextoname((unsigned)rtnl_route_nh_get_ifindex(rtnl_route_nexthop_n(route, 0)),
			       device);
	/* No device may also be a VM's that has just gone. */
	if (strncmp(device, LINK_NAME_PREFIX, strlen(LINK_NAME_PREFIX)) == 0 ||
	    (range.prefix == 32 && strcmp(device, "no device") == 0))
		return 0;
	return error_set(err, EEXIST,
			 "the VMs' subnet %s clashes with the route to %s (%s); restart the daemon "
			 "with another in VMFORK_SUBNET",
			 range_text(subnet).text, range_text(range).text, device);
}

int diagnose_subnet(struct range subnet, struct error *err)
{
	auto_nl_cache struct nl_cache *routes = NULL;
	auto_netlink struct nl_sock *socket = netlink_open(NETNS_HOST, NETLINK_ROUTE, err);
	if (!socket || netlink_check(rtnl_route_alloc_cache(socket, AF_INET, 0, &routes),
				     "listing the host's routes", err) < 0)
		return error_result(err);

	for (struct nl_object *each = nl_cache_get_first(routes); each;
	     each = nl_cache_get_next(each))
		if (rtnl_route_get_table((void *)each) != RT_TABLE_LOCAL &&
		    check_route((void *)each, subnet, err) < 0)
			return error_result(err);
	return 0;
}
