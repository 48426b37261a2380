#include "net/link_rules.h"

#include <arpa/inet.h>

#include "base/util.h"
#include "net/nft.h"
#include "net/seal.h"
#include "wire/guest_network.h"

#define FROM_GUEST "  iifname " LINK_TAP " "
#define FROM_HOST "  iifname " LINK_UPLINK " "
#define TO_HOST "  oifname " LINK_UPLINK " "

/* A rule to a line. */
/* clang-format off */

/*
 * In this format, %1$s is the VM's address and %2$s the host's. Invalid packets are dropped because
 * NAT skips them. The policy goes by direction, not by state, so that
 * a change holds for open connections too. The VM's own rules are appended to `to_guest` and
 * `allowed`, and what reaches the end of `to_guest` is dropped.
 */
#define RULES(seal, to_guest, in_stack)                                                            \
	REPLACE_TABLE("vmfork")                                                                    \
	"chain check { type filter hook prerouting priority mangle\n"                              \
	FROM_GUEST "ip saddr != " GUEST_ADDRESS " drop\n"                                          \
	"  ct state invalid drop\n}\n"                                                             \
	"chain inbound { type nat hook prerouting priority dstnat\n"                               \
	FROM_HOST "dnat to " GUEST_ADDRESS "\n}\n"                                                 \
	"chain outbound { type nat hook postrouting priority srcnat\n"                             \
	TO_HOST "snat to %1$s\n}\n"                                                                \
	seal                                                                                       \
	REFUSE_CHAIN                                                                               \
	"chain allowed {\n}\n"                                                                     \
	"chain to_guest {\n" to_guest "}\n"                                                        \
	"chain forward { type filter hook forward priority filter; policy drop\n"                  \
	"  ct direction reply accept\n"                                                            \
	"  " in_stack " accept\n"                                                                  \
	FROM_HOST "goto to_guest\n"                                                                \
	"  ip daddr != 127.0.0.0/8 jump allowed\n"                                                 \
	"  ip daddr != " NOT_PUBLIC " accept\n"                                                    \
	"  goto refuse\n}\n}\n"

#define SEALED_RULES RULES(                                                                        \
	"chain seal { type filter hook postrouting priority srcnat + 10\n"                         \
	TO_HOST "ct direction original ip saddr set " SEALED_SOURCE "\n}\n",                       \
	"  ip saddr %2$s accept\n"                                                                 \
	"  " IS_VOUCHED_IN_FORWARD " accept\n"                                                     \
	"  ct state related accept\n",                                                             \
	"ct state untracked")

/* Without root, the hub's table (hub_rules.h) decides what comes in, and who is in a stack. */
#define ROOTLESS_RULES RULES("", "  accept\n", "ip daddr " PRIVATE_RANGE)

#define IS_PUBLIC "ip daddr != " NOT_PUBLIC

/* The sets have the addresses of the names that are allowed. Replacing the rules leaves them. */
#define RESTRICTION                                                                                \
	"table ip vmfork {\n"                                                                      \
	"set hosts { type ipv4_addr; size 16384; }\n"                                              \
	"set services { type ipv4_addr . inet_proto . inet_service; size 16384; }\n"               \
	"chain allowed {\n"                                                                        \
	"  " IS_PUBLIC " ip daddr @hosts accept\n"                                                 \
	"  " IS_PUBLIC " ip daddr . meta l4proto . th dport @services accept\n"                    \
	"  goto refuse\n}\n}\n"

#define APART_RULES                                                                                \
	REPLACE_TABLE("private")                                                                   \
	"chain apart { type filter hook prerouting priority raw + 1\n}\n"

/*
 * In this format, %1$s is the member's tag, and %2$s the first address of its stack's tags. Only
 * packets with a tag of this stack come in, whatever the host's table says, and the host's own
 * refusals for a member that is not there.
 */
#define PRIVATE_RULES                                                                              \
	APART_RULES                                                                                \
	"chain arriving { type filter hook prerouting priority raw\n"                              \
	FROM_GUEST "ip daddr " PRIVATE_RANGE " notrack\n"                                          \
	FROM_HOST "ip saddr " PRIVATE_RANGE " " IS_VOUCHED                                         \
		" ip daddr set " GUEST_ADDRESS " notrack\n"                                        \
	FROM_HOST "ip saddr %2$s/24 " MOVE_TO("saddr", PRIVATE_FIRST)                              \
		" ip daddr set " GUEST_ADDRESS " notrack\n}\n"                                     \
	"chain leaving { type filter hook postrouting priority raw\n"                              \
	TO_HOST "ct state untracked ip saddr set %1$s " MOVE_TO("daddr", "%2$s") "\n}\n}\n"

/* In these formats, %1$s is another member's private address, and %2$s its fixed one. */
#define KEEP_APART                                                                                 \
	"add rule ip private apart ip saddr %1$s drop\n"                                           \
	"add rule ip private apart ip daddr %1$s drop\n"

#define FIXED(out_hook, out_change, in_hook, in_change)                                            \
	"table ip private {\n"                                                                     \
	"chain fixed_out { type " out_hook "\n"                                                    \
	FROM_GUEST "ip daddr %2$s " out_change " %1$s\n}\n"                                        \
	"chain fixed_in { type " in_hook "\n"                                                      \
	"  oifname " LINK_TAP " ip saddr %1$s " in_change " %2$s\n}\n}\n"
#define REWRITE_FIXED FIXED("filter hook prerouting priority raw - 1", "ip daddr set",             \
			    "filter hook postrouting priority raw", "ip saddr set")
#define TRACK_FIXED FIXED("nat hook prerouting priority dstnat", "dnat to",                        \
			  "nat hook postrouting priority srcnat", "snat to")

/* clang-format on */

static bool is_open_to_other_hosts(const struct port *port)
{
	return port->address >> IN_CLASSA_NSHIFT != IN_LOOPBACKNET;
}

bool link_policy_is_default(const struct link_policy *policy)
{
	for (size_t i = 0; i < policy->port_count; i++)
		if (is_open_to_other_hosts(&policy->ports[i]))
			return false;
	return policy->allowed_count == 0 && !policy->is_restricted;
}

/* What is public needs no vouching, and without that is not the host. */
static void write_allowed(FILE *script, const struct destination *destination)
{
	if (destination->name)
		return;
	(void)fprintf(script, "add rule ip vmfork allowed ip daddr %s%s",
		      range_text(destination->range).text,
		      destination->is_public ? " " IS_PUBLIC : "");
	if (destination->port)
		(void)fprintf(script, " meta l4proto %s th dport %u",
			      destination->protocol ? protocol_name(destination->protocol)
						    : "{ tcp, udp }",
			      destination->port);
	(void)fputs(netns_is_rootless() || destination->is_public ? " accept\n"
								  : " " VOUCH " accept\n",
		    script);
}

void link_rules_write_opening(FILE *script, uint32_t address, const struct destination *like)
{
	static const uint8_t protocols[] = { IPPROTO_TCP, IPPROTO_UDP };

	if (!like->port)
		(void)fprintf(script, "add element ip vmfork hosts { %s }\n",
			      address_text(address).text);
	for (size_t i = 0; like->port && i < ARRAY_SIZE(protocols); i++)
		if (!like->protocol || like->protocol == protocols[i])
			(void)fprintf(script, "add element ip vmfork services { %s . %u . %u }\n",
				      address_text(address).text, protocols[i], like->port);
}

void link_rules_write_closing(FILE *script)
{
	(void)fputs("flush set ip vmfork hosts\nflush set ip vmfork services\n", script);
}

static void write_port(FILE *script, const struct port *port)
{
	if (is_open_to_other_hosts(port))
		(void)fprintf(script, "add rule ip vmfork to_guest %s dport %u accept\n",
			      protocol_name(port->protocol), port->guest);
}

int link_rules_install(int space, uint32_t address, uint32_t host_address,
		       const struct link_policy *policy, struct error *err)
{
	struct nft_script script;
	if (nft_script_open(&script, err) < 0)
		return error_result(err);

	if (netns_is_rootless())
		(void)fprintf(script.file, ROOTLESS_RULES, address_text(address).text);
	else
		(void)fprintf(script.file, SEALED_RULES, address_text(address).text,
			      address_text(host_address).text);
	for (size_t i = 0; i < policy->allowed_count; i++)
		write_allowed(script.file, &policy->allowed[i]);
	if (policy->is_restricted)
		(void)fputs(RESTRICTION, script.file);
	for (size_t i = 0; i < policy->port_count; i++)
		write_port(script.file, &policy->ports[i]);

	auto_free char *text = nft_script_close(&script, err);
	return text ? nft_run_in(space, text, NULL, err) : error_result(err);
}

int link_rules_install_private(int space, uint32_t tag, const struct private_view *view,
			       struct error *err)
{
	struct nft_script script;
	if (nft_script_open(&script, err) < 0)
		return error_result(err);

	if (netns_is_rootless())
		(void)fputs(APART_RULES "}\n", script.file);
	else
		(void)fprintf(script.file, PRIVATE_RULES, address_text(tag).text,
			      address_text(tag & IN_CLASSC_NET).text);
	for (uint32_t index = 0; index < ARRAY_SIZE(view->fixed); index++) {
		struct address_text peer = address_text(ntohl(inet_addr(PRIVATE_FIRST)) + index);
		if (view->is_apart[index])
			(void)fprintf(script.file, KEEP_APART, peer.text);
		if (view->fixed[index])
			(void)fprintf(script.file,
				      netns_is_rootless() ? TRACK_FIXED : REWRITE_FIXED, peer.text,
				      address_text(view->fixed[index]).text);
	}

	auto_free char *text = nft_script_close(&script, err);
	return text ? nft_run_in(space, text, NULL, err) : error_result(err);
}
