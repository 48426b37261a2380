/*
 * Edits the kernel's record of flows. A flow keeps the translation that its first packet got,
 * whatever becomes of the rules, so a flow whose translation is out of date must be deleted. Each
 * function reads all of the host's flows once. None reports a failure: flows also time out.
 */
#pragma once

#include "base/address.h"

struct nl_sock;

/* Deletes the flows to and from a VM's address, which the next VM to have it must not inherit. */
void conntrack_forget_address(uint32_t address);

/* Deletes the untranslated flows to a port that has just been published, on `address` or 0 (any).
 */
void conntrack_forget_udp_port(uint32_t address, uint16_t port);

/*
 * Deletes the flows that came for a published port while the host's table was missing: they are
 * untranslated, and have had no answer. `is_published` gets each such flow's destination.
 */
void conntrack_forget_unanswered(bool (*is_published)(struct port port));

/*
 * Copies the host's TCP and UDP flows of the VM at `address` to its new namespace, in which
 * `inside` is a NETLINK_NETFILTER socket. The policy there depends on which side opened each.
 */
void conntrack_copy_address(uint32_t address, struct nl_sock *inside);
