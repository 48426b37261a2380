/*
 * Keeps the store's nftables table on the host, which carries VMs' traffic: NAT, published ports
 * and stacks. The table outlives the daemon, as VMs do. If another program changes or removes it,
 * a thread writes it again and logs that. VMs stay confined meanwhile: see seal.h.
 *
 * Without root the table is in the hub (netns.h), and has no ports: relay.h serves those.
 *
 * Any thread may call these. A VM that has no ports and no stack needs nothing in the table.
 */
#pragma once

#include <stddef.h>

#include "base/address.h"

/*
 * Call once, as the process starts and before other threads open descriptors. `group` is the
 * device group of the store's links. A failure is reported by firewall_install().
 */
void firewall_init(uint32_t group);

/* Each does nothing if this process has done it already. */
int firewall_install(struct error *err);
void firewall_remove(void);

/*
 * For a daemon that is starting. Changes made between these two calls are only recorded. The second
 * then replaces the last daemon's table in one transaction, so that running VMs keep their ports.
 */
void firewall_begin_recovery(void);
int firewall_end_recovery(struct error *err);

/* Publishes ports of the VM at `address`, or withdraws them. */
int firewall_publish(uint32_t address, const struct port *ports, size_t count, bool publish,
		     struct error *err);

/* Has ports lead to the VM at `to`, and no longer to that at `from`, in one transaction. */
int firewall_move(uint32_t from, uint32_t to, const struct port *ports, size_t count,
		  struct error *err);

/* Puts the VM at `address` on its stack's network, or takes it off. seal.h describes the `tag`. */
int firewall_join(uint32_t address, uint32_t tag, bool join, struct error *err);

/* Fails if the table should be on the host, is not, and cannot be written again. */
int firewall_check(struct error *err);
