#include "net/conntrack.h"

#include <arpa/inet.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <netlink/netfilter/ct.h>

#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_conntrack_tcp.h>
#include <linux/netfilter/nfnetlink_conntrack.h>

#include "net/netlink.h"
#include "wire/guest_network.h"

enum {
	ORIGINAL,
	REPLY
};

struct sweep {
	bool (*matches)(const struct sweep *sweep, const struct nfnl_ct *flow);
	uint32_t address;
	uint16_t port;
	bool (*is_published)(struct port port);
	struct nl_sock *copier; /* Flows that match are copied through this, or else deleted. */
	struct nl_sock *deleter;
};

static uint32_t source(const struct nfnl_ct *flow, int direction)
{
	return netlink_ipv4(nfnl_ct_get_src(flow, direction));
}

static uint32_t destination(const struct nfnl_ct *flow, int direction)
{
	return netlink_ipv4(nfnl_ct_get_dst(flow, direction));
}

static bool has_ports(const struct nfnl_ct *flow)
{
	return nfnl_ct_get_proto(flow) == IPPROTO_TCP || nfnl_ct_get_proto(flow) == IPPROTO_UDP;
}

static bool involves_address(const struct sweep *sweep, const struct nfnl_ct *flow)
{
	return source(flow, ORIGINAL) == sweep->address || source(flow, REPLY) == sweep->address;
}

/* One that is translated already is going where it should, or is none of the host's. */
static bool ends_at_udp_port(const struct sweep *sweep, const struct nfnl_ct *flow)
{
	return nfnl_ct_get_proto(flow) == IPPROTO_UDP &&
	       nfnl_ct_get_dst_port(flow, ORIGINAL) == sweep->port &&
	       (!sweep->address || destination(flow, ORIGINAL) == sweep->address) &&
	       source(flow, REPLY) == destination(flow, ORIGINAL);
}

static bool missed_its_port(const struct sweep *sweep, const struct nfnl_ct *flow)
{
	return has_ports(flow) && !(nfnl_ct_get_status(flow) & (IPS_SEEN_REPLY | IPS_NAT_MASK)) &&
	       sweep->is_published((struct port){ .address = destination(flow, ORIGINAL),
						  .host = nfnl_ct_get_dst_port(flow, ORIGINAL),
						  .protocol = nfnl_ct_get_proto(flow) });
}

static bool is_open_at_address(const struct sweep *sweep, const struct nfnl_ct *flow)
{
	return has_ports(flow) && involves_address(sweep, flow) &&
	       nfnl_ct_get_status(flow) & IPS_SEEN_REPLY;
}

struct end {
	uint32_t address;
	uint16_t port;
};

static void set_ends(struct nfnl_ct *flow, int direction, struct end from, struct end to)
{
	auto_nl_address struct nl_addr *from_address = netlink_address(from.address);
	auto_nl_address struct nl_addr *to_address = netlink_address(to.address);
	if (!from_address || !to_address)
		return;
	nfnl_ct_set_src(flow, direction, from_address);
	nfnl_ct_set_dst(flow, direction, to_address);
	nfnl_ct_set_src_port(flow, direction, from.port);
	nfnl_ct_set_dst_port(flow, direction, to.port);
}

/* Appends what libnl does not write: the flow's NAT, and its TCP state. */
static bool append_details(struct nl_msg *request, const struct nfnl_ct *model, int nat_type,
			   uint32_t nat_address)
{
	struct nlattr *nat = nla_nest_start(request, nat_type);
	if (!nat || nla_put_u32(request, CTA_NAT_V4_MINIP, htonl(nat_address)) < 0 ||
	    nla_nest_end(request, nat) < 0)
		return false;
	if (nfnl_ct_get_proto(model) != IPPROTO_TCP)
		return true;

	struct nlattr *info = nla_nest_start(request, CTA_PROTOINFO);
	struct nlattr *tcp = nla_nest_start(request, CTA_PROTOINFO_TCP);
	return info && tcp &&
	       nla_put_u8(request, CTA_PROTOINFO_TCP_STATE, nfnl_ct_get_tcp_state(model)) == 0 &&
	       nla_nest_end(request, tcp) == 0 && nla_nest_end(request, info) == 0;
}

/* Adds the flow that the namespace would have, had it seen the first packet of the host's `model`.
 */
static void copy(const struct sweep *sweep, const struct nfnl_ct *model)
{
	bool is_outbound = source(model, ORIGINAL) == sweep->address;
	int from_vm = is_outbound ? ORIGINAL : REPLY;
	uint32_t guest = ntohl(inet_addr(GUEST_ADDRESS));
	struct end vm = { is_outbound ? guest : sweep->address,
			  nfnl_ct_get_src_port(model, from_vm) };
	struct end peer = { destination(model, from_vm), nfnl_ct_get_dst_port(model, from_vm) };

	struct nl_msg *request = NULL;
	auto_nl_object struct nfnl_ct *flow = nfnl_ct_alloc();
	if (!flow)
		return;
	nfnl_ct_set_family(flow, AF_INET);
	nfnl_ct_set_proto(flow, nfnl_ct_get_proto(model));
	nfnl_ct_set_timeout(flow, nfnl_ct_get_timeout(model));
	set_ends(flow, from_vm, vm, peer);
	set_ends(flow, !from_vm, peer, vm);

	if (nfnl_ct_build_add_request(flow, NLM_F_CREATE | NLM_F_EXCL, &request) == 0 &&
	    append_details(request, model, is_outbound ? CTA_NAT_SRC : CTA_NAT_DST,
			   is_outbound ? sweep->address : guest))
		nl_send_sync(sweep->copier, request); /* Frees it. */
	else
		nlmsg_free(request);
}

static int on_flow(struct nl_msg *message, void *context)
{
	const struct sweep *sweep = context;
	auto_nl_object struct nfnl_ct *flow = NULL;

	if (nfnlmsg_ct_parse(nlmsg_hdr(message), &flow) < 0 ||
	    nfnl_ct_get_family(flow) != AF_INET || !sweep->matches(sweep, flow))
		return NL_OK;
	if (sweep->copier)
		copy(sweep, flow);
	else
		nfnl_ct_del(sweep->deleter, flow, 0);
	return NL_OK;
}

/* Not into a cache: a busy host has too many flows to hold. */
static void run(struct sweep sweep)
{
	struct error ignored;
	auto_netlink struct nl_sock *dumper =
		netlink_open(netns_hub(), NETLINK_NETFILTER, &ignored);
	auto_netlink struct nl_sock *deleter =
		netlink_open(netns_hub(), NETLINK_NETFILTER, &ignored);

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

void conntrack_forget_unanswered(bool (*is_published)(struct port port))
{
	run((struct sweep){ missed_its_port, .is_published = is_published });
}

void conntrack_copy_address(uint32_t address, struct nl_sock *inside)
{
	run((struct sweep){ is_open_at_address, address, .copier = inside });
}
