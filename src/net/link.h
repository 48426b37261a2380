/*
 * A link is one VM's way to the host: a network namespace that holds the VM's tap and one end of a
 * veth pair. Its rules (link_rules.h) enforce the VM's policy, and translate between the address
 * that every guest has and the VM's own.
 *
 *     guest ── tap0 [ namespace ] uplink ── vmfXXXXXXXX ── host
 *
 * Without root, the hub (netns.h) stands in for the host.
 *
 * Only the descriptors here, and the VMM's copy of the tap, keep the namespace alive. When the last
 * is closed, even by a crash, the kernel removes it and the veth pair. One thread at a time may use
 * a link.
 */
#pragma once

#include <sys/queue.h>

#include "net/link_rules.h"

/* The host's end of a veth pair is named with this and the VM's address, in hexadecimal. */
#define LINK_NAME_PREFIX "vmf"

struct link {
	uint32_t address;      /* The VM's, as the host reaches it. The pool sets it. */
	uint32_t host_address; /* At the other end of the veth pair. */
	int tap;
	int dns_udp; /* Bound to the address of the guest's name server. */
	int dns_tcp;
	bool has_default_policy; /* False if that is not known. */

	/* For the pool. */
	bool is_spare;
	LIST_ENTRY(link) spare_entry;
};

/* What the host's ends of a store's links have in common. */
struct link_site {
	uint32_t group; /* The device group, by which the store's table knows them. */
	uint32_t host_address;
};

/* Fails, with the cure, if this process could not make a link. */
int link_check_rights(struct error *err);

/* Makes a namespace and its tap, not yet joined to the host. Returns NULL on failure. */
struct link *link_create(struct error *err);

/*
 * Makes only a tap, in a namespace whose owner routes and filters its packets. A `tap` other than
 * -1 is one that an earlier daemon made there, and is owned even on failure. Such a link has no
 * address, and link_close() is all that applies to it.
 */
struct link *link_create_in(const char *path, int tap, struct error *err);

/*
 * Joins a new link to the host at link->address, with the default policy. Fails with EEXIST, and
 * may be tried again, if any store has a link at that address.
 */
int link_join(struct link *link, struct link_site site, struct error *err);

/* Has a link that was just joined carry on the connections of the last link at its address. */
void link_inherit_flows(const struct link *link);

/*
 * Takes over the link that an earlier daemon made for `tap`, and owns `tap` even on failure, when
 * it returns NULL. The link keeps that daemon's rules until link_set_policy().
 */
struct link *link_adopt(int tap, struct error *err);

/* What link_join() is to a new link, this is to an adopted one. */
int link_rejoin(struct link *link, struct link_site site, struct error *err);

/* Replaces the link's policy, for open connections too. Costs nothing from default to default. */
int link_set_policy(struct link *link, const struct link_policy *policy, struct error *err);

/* Unlike the rest, any thread may call these two. The first runs nftables commands in the link. */
int link_run_rules(const struct link *link, const char *commands, struct error *err);
/* Has the link carry the traffic of a stack's member. */
int link_translate_private(const struct link *link, uint32_t tag, const struct private_view *view,
			   struct error *err);

/* Deletes the veth pair of the site's closed link at `address`, if the kernel has not yet. */
void link_remove_remains(struct link_site site, uint32_t address);

void link_close(struct link **link);
#define auto_link __attribute__((cleanup(link_close)))
