#include "net/conntrack.h"

#include <netinet/in.h>
#include <netlink/netfilter/ct.h>
#include <stdbool.h>

#include "net/netlink.h"

enum {
	ORIGINAL,
	REPLY
};

struct sweep {
	bool (*matches)(const struct sweep *sweep, const struct nfnl_ct *flow);
	uint32_t address;
	uint16_t port;
	struct nl_sock *deleter;
};

static bool involves_address(const struct sweep *sweep, const struct nfnl_ct *flow)
{
	return netlink_ipv4(nfnl_ct_get_src(flow, ORIGINAL)) == sweep->address ||
	       netlink_ipv4(nfnl_ct_get_src(flow, REPLY)) == sweep->address;
}

/* One that is translated already is going where it should, or is none of the host's. */
static bool ends_at_udp_port(const struct sweep *sweep, const struct nfnl_ct *flow)
{
	uint32_t destination = netlink_ipv4(nfnl_ct_get_dst(flow, ORIGINAL));

	return nfnl_ct_get_proto(flow) == IPPROTO_UDP &&
	       nfnl_ct_get_dst_port(flow, ORIGINAL) == sweep->port &&
	       (!sweep->address || destination == sweep->address) &&
	       netlink_ipv4(nfnl_ct_get_src(flow, REPLY)) == destination;
}

static int on_flow(struct nl_msg *message, void *context)
{
	const struct sweep *sweep = context;
	auto_nl_object struct nfnl_ct *flow = NULL;

	if (nfnlmsg_ct_parse(nlmsg_hdr(message), &flow) == 0 && sweep->matches(sweep, flow))
		nfnl_ct_del(sweep->deleter, flow, 0);
	return NL_OK;
}

/* Not into a cache: a busy host has too many flows to hold. */
static void run(struct sweep sweep)
{
	struct error ignored;
	auto_netlink struct nl_sock *dumper = netlink_open(NETLINK_NETFILTER, &ignored);
	auto_netlink struct nl_sock *deleter = netlink_open(NETLINK_NETFILTER, &ignored);

	sweep.deleter = deleter;
	if (dumper && deleter &&
	    nl_socket_modify_cb(dumper, NL_CB_VALID, NL_CB_CUSTOM, on_flow, &sweep) == 0 &&
	    nfnl_ct_dump_request(dumper) >= 0)
		nl_recvmsgs_default(dumper);
}

void conntrack_forget_address(uint32_t address)
{
	if (address)
		run((struct sweep){ involves_address, address });
}

void conntrack_forget_udp_port(uint32_t address, uint16_t port)
{
	run((struct sweep){ ends_at_udp_port, address, port });
}
