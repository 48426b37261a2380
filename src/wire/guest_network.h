/*
 * The network as every guest sees it. It is the same in all of them, so a clone is never
 * reconfigured, and snapshots depend on it staying put. RFC 7335 sets these addresses aside for
 * just that: a link that exists on every node, behind a translator.
 */
#pragma once

#define GUEST_ADDRESS "192.0.0.2"
#define GUEST_GATEWAY "192.0.0.1" /* Also the name server. */
#define GUEST_NETMASK "255.255.255.252"

/* Where the members of a stack see one another. */
#define PRIVATE_RANGE "172.31.255.0/24"

#define GUEST_MAC "\x02\x76\x6d\x66\x6b\x02"
#define GUEST_GATEWAY_MAC "\x02\x76\x6d\x66\x6b\x01"

/* What a new tap is set to, which is all that the device offers. */
#define TAP_OFFLOADS (TUN_F_CSUM | TUN_F_TSO4)
