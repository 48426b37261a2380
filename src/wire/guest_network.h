/*
 * The network as every guest sees it. The addresses are the same in all guests, so a clone is never
 * reconfigured. Snapshots depend on them, so they must never change. RFC 7335 reserves these
 * addresses for this use: a link that exists on every node, behind a translator.
 */
#pragma once

#define GUEST_ADDRESS "192.0.0.2"
#define GUEST_GATEWAY "192.0.0.1" /* Also the name server. */
#define GUEST_NETMASK "255.255.255.252"

/* Where the members of a stack see one another. */
#define PRIVATE_RANGE "172.31.255.0/24"

#define GUEST_MAC "\x02\x76\x6d\x66\x6b\x02"
#define GUEST_GATEWAY_MAC "\x02\x76\x6d\x66\x6b\x01"

/* The offloads enabled on a new tap. The network device offers no others. */
#define TAP_OFFLOADS (TUN_F_CSUM | TUN_F_TSO4)
