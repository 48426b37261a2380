#include "net/hub_rules.h"

#include "net/seal.h"
#include "wire/guest_network.h"

/*
 * In this format, %1$s is the table's name and %2$u the device group. A stack's addresses are
 * translated alike whichever side sends first, so conntrack picks up the connections of a stack
 * that has been forked. A VM's namespace has enforced its policy, but takes a subnet of public
 * addresses for the internet.
 */
/* clang-format off */
#define RULES                                                                                      \
	"table ip %1$s {\n"                                                                        \
	"map stacks { type ipv4_addr : mark; }\n"                                                  \
	"map members { type mark . ipv4_addr : ipv4_addr; }\n"                                     \
	"map sources { type ipv4_addr : ipv4_addr; }\n"                                            \
	REFUSE_CHAIN                                                                               \
	"chain prerouting { type nat hook prerouting priority dstnat\n"                            \
	"  iifgroup %2$u ip daddr " PRIVATE_RANGE " meta mark set ip saddr map @stacks"            \
		" dnat ip to meta mark . ip daddr map @members\n}\n"                               \
	"chain forward { type filter hook forward priority filter\n"                               \
	"  ct state invalid drop\n"                                                                \
	"  ct direction reply accept\n"                                                            \
	"  iifgroup != %2$u drop\n"                                                                \
	"  ct status dnat accept\n"                                                                \
	"  ip daddr " PRIVATE_RANGE " goto refuse\n"                                               \
	"  oifgroup %2$u ip daddr != " NOT_PUBLIC " goto refuse\n}\n"                              \
	"chain postrouting { type nat hook postrouting priority srcnat\n"                          \
	"  meta mark != 0 snat ip to ip saddr map @sources\n"                                      \
	"  oifgroup != %2$u masquerade\n}\n}\n"
/* clang-format on */

void hub_rules_write(FILE *script, const char *table, uint32_t group)
{
	(void)fprintf(script, RULES, table, group);
}
