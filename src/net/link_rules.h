/*
 * The nftables rules inside a VM's namespace: address translation, and the VM's policy. Each
 * function replaces its rules in one transaction, in the namespace `space`.
 */
#pragma once

#include <stddef.h>
#include <stdio.h>

#include "base/address.h"

/* What a VM may do beyond the default, which is to reach public addresses and answer the host. */
struct link_policy {
	const struct destination *allowed; /* The guest may also connect to these. */
	size_t allowed_count;
	const struct port *ports; /* Other hosts may connect to those that are not on loopback. */
	size_t port_count;
	bool is_restricted; /* Not even public addresses are open. */
};

bool link_policy_is_default(const struct link_policy *policy);

/* `address` is the VM's, and `host_address` is the one at the other end of its link. */
int link_rules_install(int space, uint32_t address, uint32_t host_address,
		       const struct link_policy *policy, struct error *err);

/*
 * Commands for a restricted VM's namespace. The first opens an address that a name has, with the
 * port of `like`. The second closes all such.
 */
void link_rules_write_opening(FILE *script, uint32_t address, const struct destination *like);
void link_rules_write_closing(FILE *script);

/* How one member of a stack sees the others, by their index. */
struct private_view {
	bool is_apart[256];  /* It cannot reach them. */
	uint32_t fixed[256]; /* Unless 0, it knows them by this address. */
};

/* Sets the rules for a member of a stack. seal.h describes the `tag`. */
int link_rules_install_private(int space, uint32_t tag, const struct private_view *view,
			       struct error *err);

/* The devices in the namespace. */
#define LINK_TAP "tap0"
#define LINK_UPLINK "uplink"
