/*
 * How a VM's namespace (link_rules.c) and the host's table (host_rules.c) work together, so that
 * removing any of the host's nftables rules can only stop traffic, and never let more through.
 * Reloading the host's firewall does not touch the namespace's rules.
 *
 * Sealing. The namespace gives each packet of a flow that the guest opened a multicast source
 * address. Linux neither delivers nor forwards such a packet. A rule on the host unseals it, by
 * restoring the source, and that same rule holds every condition for doing so.
 *
 * Vouching. One side tells the other that it has approved a packet by setting the TTL to 255. No
 * guest and no other host can forge that, because forwarding lowers the TTL (as in RFC 5082).
 *
 * Namespaces outlive the daemon, so a later release meets these values in running VMs.
 */
#pragma once

#include <stdint.h>

#define SEALED_RANGE "224.0.0.0/4"
#define SEALED_SOURCE "224.0.0.0"

#define VOUCH "ip ttl set 255"
#define IS_VOUCHED "ip ttl 255"
/* The same test in a forward hook, where the TTL has been lowered already. */
#define IS_VOUCHED_IN_FORWARD "ip ttl 254"

/*
 * Each stack has a /24 in this part of SEALED_RANGE. A member's tag is the address in that /24
 * that ends as its private address does. Packets between members carry tags as both addresses.
 */
#define TAG_RANGE "232.0.0.0/5"
#define TAG_RANGE_FIRST UINT32_C(0xe8000000)
#define TAG_RANGE_STACKS (UINT32_C(1) << 19)

/* Moves a packet's `field`, saddr or daddr, to the /24 that starts at `first`. */
#define MOVE_TO(field, first) "ip " field " set ip " field " & 0.0.0.255 | " first
/* The first address of PRIVATE_RANGE. */
#define PRIVATE_FIRST "172.31.255.0"

/* The private, shared, loopback, link-local, protocol, benchmarking and multicast ranges. */
#define NOT_PUBLIC                                                                                 \
	"{ 0.0.0.0/8, 10.0.0.0/8, 100.64.0.0/10, 127.0.0.0/8, 169.254.0.0/16, 172.16.0.0/12, "     \
	"192.0.0.0/24, 192.168.0.0/16, 198.18.0.0/15, 224.0.0.0/3 }"

/* A refusal is answered. That is also how a clone learns that a connection is its parent's. */
#define REJECT_TCP "reject with tcp reset"
#define REJECT_OTHER "reject with icmp type admin-prohibited"
#define REFUSE_CHAIN "chain refuse {\n  meta l4proto tcp " REJECT_TCP "\n  " REJECT_OTHER "\n}\n"
