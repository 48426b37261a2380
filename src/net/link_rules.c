#include "net/link_rules.h"

#include <arpa/inet.h>

#include "base/bitmap.h"
#include "base/util.h"
#include "net/nft.h"
#include "net/seal.h"
#include "wire/guest_network.h"

#define FROM_GUEST "  iifname " LINK_TAP " "
#define FROM_HOST "  iifname " LINK_UPLINK " "
#define TO_HOST "  oifname " LINK_UPLINK " "

/*
 * Flushing keeps the chains on their hooks. Were the table deleted and made anew, a packet could
 * pass the new chain just before the commit, and the old one just after, and find both empty.
 */
#define REPLACE_TABLE(name) "add table ip " name "\nflush table ip " name "\ntable ip " name " {\n"

/* A rule to a line. */
/* clang-format off */

/*
 * In this format, %1$s is the VM's address and %2$s the host's. Invalid packets are dropped because
 * NAT skips them. Untracked ones are a stack's. The policy goes by direction, not by state, so that
 * a change holds for open connections too. The VM's own rules are appended to `to_guest` and
 * `allowed`, and what reaches the end of `to_guest` is dropped.
 */
#define RULES                                                                                      \
	REPLACE_TABLE("vmfork")                                                                    \
	"chain check { type filter hook prerouting priority mangle\n"                              \
	FROM_GUEST "ip saddr != " GUEST_ADDRESS " drop\n"                                          \
	"  ct state invalid drop\n}\n"                                                             \
	"chain inbound { type nat hook prerouting priority dstnat\n"                               \
	FROM_HOST "dnat to " GUEST_ADDRESS "\n}\n"                                                 \
	"chain outbound { type nat hook postrouting priority srcnat\n"                             \
	TO_HOST "snat to %1$s\n}\n"                                                                \
	"chain seal { type filter hook postrouting priority srcnat + 10\n"                         \
	TO_HOST "ct direction original ip saddr set " SEALED_SOURCE "\n}\n"                        \
	REFUSE_CHAIN                                                                               \
	"chain allowed {\n}\n"                                                                     \
	"chain to_guest {\n"                                                                       \
	"  ip saddr %2$s accept\n"                                                                 \
	"  " IS_VOUCHED_IN_FORWARD " accept\n"                                                     \
	"  ct state related accept\n}\n"                                                           \
	"chain forward { type filter hook forward priority filter; policy drop\n"                  \
	"  ct direction reply accept\n"                                                            \
	"  ct state untracked accept\n"                                                            \
	FROM_HOST "goto to_guest\n"                                                                \
	"  ip daddr != 127.0.0.0/8 jump allowed\n"                                                 \
	"  ip daddr != " NOT_PUBLIC " accept\n"                                                    \
	"  goto refuse\n}\n}\n"

/*
 * In this format, %1$s is the member's tag, and %2$s the first address of its stack's tags. Only
 * packets with a tag of this stack come in, whatever the host's table says, and the host's own
 * refusals for a member that is not there.
 */
#define PRIVATE_RULES                                                                              \
	REPLACE_TABLE("private")                                                                   \
	"chain apart { type filter hook prerouting priority raw + 1\n}\n"                        \
	"chain arriving { type filter hook prerouting priority raw\n"                              \
	FROM_GUEST "ip daddr " PRIVATE_RANGE " notrack\n"                                          \
	FROM_HOST "ip saddr " PRIVATE_RANGE " " IS_VOUCHED                                         \
		" ip daddr set " GUEST_ADDRESS " notrack\n"                                        \
	FROM_HOST "ip saddr %2$s/24 " MOVE_TO("saddr", PRIVATE_FIRST)                              \
		" ip daddr set " GUEST_ADDRESS " notrack\n}\n"                                     \
	"chain leaving { type filter hook postrouting priority raw\n"                              \
	TO_HOST "ct state untracked ip saddr set %1$s " MOVE_TO("daddr", "%2$s") "\n}\n}\n"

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

static void write_allowed(FILE *script, const struct destination *destination)
{
	(void)fprintf(script, "add rule ip vmfork allowed ip daddr %s",
		      range_text(destination->range).text);
	if (destination->port)
		(void)fprintf(script, " meta l4proto %s th dport %u",
			      destination->protocol ? protocol_name(destination->protocol)
						    : "{ tcp, udp }",
			      destination->port);
	(void)fputs(" " VOUCH " accept\n", script);
}

static void write_port(FILE *script, const struct port *port)
{
	if (is_open_to_other_hosts(port))
		(void)fprintf(script, "add rule ip vmfork to_guest %s dport %u accept\n",
			      protocol_name(port->protocol), port->guest);
}

int link_rules_install(uint32_t address, uint32_t host_address, const struct link_policy *policy,
		       struct error *err)
{
	struct nft_script script;
	if (nft_script_open(&script, err) < 0)
		return error_result(err);

	(void)fprintf(script.file, RULES, address_text(address).text,
		      address_text(host_address).text);
	for (size_t i = 0; i < policy->allowed_count; i++)
		write_allowed(script.file, &policy->allowed[i]);
	if (policy->is_restricted)
		(void)fputs("add rule ip vmfork allowed goto refuse\n", script.file);
	for (size_t i = 0; i < policy->port_count; i++)
		write_port(script.file, &policy->ports[i]);

	auto_free char *text = nft_script_close(&script, err);
	return text ? nft_run_here(text, NULL, err) : error_result(err);
}

int link_rules_install_private(uint32_t tag, const struct member_set *apart, struct error *err)
{
	struct nft_script script;
	if (nft_script_open(&script, err) < 0)
		return error_result(err);

	(void)fprintf(script.file, PRIVATE_RULES, address_text(tag).text,
		      address_text(tag & IN_CLASSC_NET).text);
	for (uint32_t index = 0; index <= IN_CLASSC_HOST; index++)
		if (bitmap_test(apart->bits, index))
			(void)fprintf(script.file,
				      "add rule ip private apart ip saddr %1$s drop\n"
				      "add rule ip private apart ip daddr %1$s drop\n",
				      address_text(ntohl(inet_addr(PRIVATE_FIRST)) + index).text);

	auto_free char *text = nft_script_close(&script, err);
	return text ? nft_run_here(text, NULL, err) : error_result(err);
}
