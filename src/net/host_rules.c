#include "net/host_rules.h"

#include "net/link.h"
#include "net/seal.h"

/* In these formats, %1$s is the table's name and %2$u the device group. */
#define FROM_VM "  iifgroup %2$u "
#define TO_VM "  oifgroup %2$u "
#define VM_OF_ANY_STORE "\"" LINK_NAME_PREFIX "*\""

/* A rule to a line. */
/* clang-format off */

#define SETS                                                                                       \
	"map ports { type ipv4_addr . inet_proto . inet_service : ipv4_addr . inet_service; }\n"   \
	"map wildcard_ports { type inet_proto . inet_service : ipv4_addr . inet_service; }\n"      \
	"set published { type ipv4_addr . inet_proto . inet_service; }\n"                          \
	"map members { type ipv4_addr : ipv4_addr; }\n"                                            \
	"map tags { type ipv4_addr : ipv4_addr; }\n"

/*
 * Sets the source to the VM's address, with which the frame's destination MAC ends. nftables 1.1
 * will not assign those raw bits to `ip saddr`, and a raw write leaves the checksums alone. So the
 * checksums are first made those of source 0. Replacing the address's complement with 0 then adds
 * the address to them, and a last raw write puts it in place. The writes are in halves, because nft
 * lists a whole one as `ip saddr set`, and then cannot load a ruleset that was saved.
 */
#define UNSEAL \
	" ip saddr set 0.0.0.0 @nh,96,16 set @ll,16,16 ^ 0xffff @nh,112,16 set @ll,32,16 ^ 0xffff" \
	" ip saddr set 0.0.0.0 @nh,96,16 set @ll,16,16 @nh,112,16 set @ll,32,16 "

/*
 * Runs before conntrack and the host's own rules, so that those see real addresses. It unseals
 * what the VM's allow list covers, what goes neither to the host nor to a VM, and what goes to a
 * member of the sender's stack. The rest is unsealed only to address a refusal. That does not go
 * through the chain `refuse`, since flushing that chain would then let the packet pass.
 */
#define UNSEALING                                                                                  \
	"chain unseal {\n"                                                                         \
	"  ip saddr " SEALED_SOURCE " " IS_VOUCHED UNSEAL "accept\n"                               \
	"  ip saddr " SEALED_SOURCE " fib daddr type unicast"                                      \
		" fib daddr oifname != " VM_OF_ANY_STORE UNSEAL "accept\n"                         \
	"  ip saddr " TAG_RANGE " ip daddr set ip daddr map @members"                              \
		" ip saddr set ip saddr map @members notrack accept\n"                             \
	"  ip saddr " TAG_RANGE " " MOVE_TO("daddr", PRIVATE_FIRST) "\n"                           \
	"  meta l4proto tcp" UNSEAL REJECT_TCP "\n"                                                \
	UNSEAL REJECT_OTHER "\n}\n"                                                                \
	"chain arriving { type filter hook prerouting priority raw - 10\n"                         \
	FROM_VM "ip saddr " SEALED_RANGE " jump unseal\n}\n"

/*
 * The policy once more, after any NAT by the host's own rules. These chains also confine a VM
 * from release 0.3.0 or earlier, whose namespace does not seal, until the daemon has adopted it.
 * They go by direction, not by state, so that a change holds for open connections too.
 */
#define FILTERING                                                                                  \
	REFUSE_CHAIN                                                                               \
	"chain from_vm {\n"                                                                        \
	"  ct state invalid drop\n"                                                                \
	"  ct direction reply accept\n}\n"                                                         \
	"chain input { type filter hook input priority filter\n"                                   \
	FROM_VM "jump from_vm\n"                                                                   \
	FROM_VM IS_VOUCHED " accept\n"                                                             \
	FROM_VM "goto refuse\n}\n"                                                                 \
	"chain forward { type filter hook forward priority filter\n"                               \
	FROM_VM TO_VM "ct state untracked ip saddr set ip saddr map @tags accept\n"                \
	FROM_VM "jump from_vm\n"                                                                   \
	FROM_VM IS_VOUCHED_IN_FORWARD " ct direction original accept\n"                            \
	FROM_VM "oifname != " VM_OF_ANY_STORE " ip daddr != " NOT_PUBLIC " accept\n"               \
	FROM_VM "goto refuse\n"                                                                    \
	"  oifgroup != %2$u accept\n"                                                              \
	"  iifname " VM_OF_ANY_STORE " accept\n"                                                   \
	"  ct state established,related accept\n"                                                  \
	"  ct status dnat accept\n"                                                                \
	"  drop\n}\n"

#define TRANSLATE_PORTS                                                                            \
	"  dnat ip to ip daddr . meta l4proto . th dport map @ports\n"                             \
	"  fib daddr type local dnat ip to meta l4proto . th dport map @wildcard_ports\n"

#define TRANSLATION                                                                                \
	"chain prerouting { type nat hook prerouting priority dstnat\n"                            \
	"  ip daddr 127.0.0.0/8 accept\n"                                                          \
	TRANSLATE_PORTS "}\n"                                                                      \
	"chain output { type nat hook output priority -100\n"                                      \
	TRANSLATE_PORTS "}\n"                                                                      \
	"chain postrouting { type nat hook postrouting priority srcnat\n"                          \
	FROM_VM "oifname != " VM_OF_ANY_STORE " masquerade\n"                                      \
	TO_VM "ip saddr 127.0.0.0/8 masquerade\n}\n"

#define IS_FOR_PUBLISHED_PORT                                                                      \
	"ct status dnat meta l4proto { tcp, udp }"                                                 \
	" ip daddr . meta l4proto . ct original proto-dst @published"

/*
 * The first rule is for a VM whose link went with its daemon: packets for its ports must not
 * follow the default route. The others vouch for what the host itself sends, for what its own
 * rules redirect to a VM, and for what a VM was allowed to send. They do not vouch for other
 * hosts' packets to a published port. This table may be a stale copy, so the namespace checks
 * those against its own list.
 */
#define LEAVING                                                                                    \
	"chain leaving { type filter hook postrouting priority filter\n"                           \
	"  oifgroup != %2$u " IS_FOR_PUBLISHED_PORT " drop\n"                                      \
	TO_VM "iif 0 " VOUCH " accept\n"                                                           \
	TO_VM IS_FOR_PUBLISHED_PORT " accept\n"                                                    \
	TO_VM "ct direction original ct status dnat " VOUCH "\n"                                   \
	TO_VM "ct direction original iifname " VM_OF_ANY_STORE " " VOUCH "\n}\n"

/* clang-format on */

void host_rules_write(FILE *script, const char *table, uint32_t group)
{
	(void)fprintf(script,
		      "table ip %1$s {\n" SETS UNSEALING FILTERING TRANSLATION LEAVING "}\n", table,
		      group);
}
