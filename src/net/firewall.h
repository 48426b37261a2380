/*
 * The store's one nftables table on the host: NAT, policy and published ports. A VM with the
 * default policy and no ports needs nothing added to it. It outlives the daemon, as VMs do.
 */
#pragma once

#include <stddef.h>

#include "base/address.h"

/* As the process starts. */
void firewall_init(uint32_t group);

/* The first does nothing if this process has installed it; the second, if it has not. */
int firewall_install(struct error *err);
void firewall_remove(void);

/*
 * For a daemon that is starting. What is asked for between these two replaces any earlier table in
 * one transaction, so that running VMs notice nothing.
 */
void firewall_begin_recovery(void);
int firewall_end_recovery(struct error *err);

/* Replaces what the VM at `address` may reach besides public addresses, open connections too. */
int firewall_allow(uint32_t address, const struct destination *destinations, size_t count,
		   struct error *err);

/* Publishes ports of the VM at `address`, or withdraws them. */
int firewall_publish(uint32_t address, const struct port *ports, size_t count, bool publish,
		     struct error *err);

struct firewall_member {
	uint32_t address;
	uint32_t stack; /* A number that its members have in common. */
	uint32_t private_address;
};

/* Puts a VM on its stack's network, or takes it off. */
int firewall_join(const struct firewall_member *member, bool join, struct error *err);

/* Whether the table is installed, and yet is not there. */
bool firewall_was_removed(void);
