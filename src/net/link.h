/*
 * One VM's way to the host: a namespace that holds its tap and one end of a veth pair, and that
 * translates between the address that every guest has and this VM's own.
 *
 *     guest ── tap0 [ namespace ] uplink ── vmfXXXXXXXX ── host
 *
 * Nothing pins the namespace but the descriptors here and the VMM's tap. When the last is closed,
 * even by a crash, the kernel removes it and both links.
 */
#pragma once

#include <net/if.h>
#include <sys/queue.h>

#include "base/address.h"

#define LINK_NAME_PREFIX "vmf"

struct link {
	int tap;
	int dns_udp; /* Bound to the guest's name server. */
	int dns_tcp;

	/* The pool sets these. */
	uint32_t address; /* As the host reaches it. */
	LIST_ENTRY(link) entry;
	bool is_spare;
};

/* The host's end of the veth pair. The name, which holds the address, is the claim to that. */
struct link_name {
	char text[IFNAMSIZ];
};

struct link_name link_name(uint32_t address);

/* Where on the host the links of a store are joined. */
struct link_site {
	uint32_t group; /* The device group, by which the store's firewall knows them. */
	uint32_t host_address;
};

/* Fails, with the cure, if this process could not make one. */
int link_check_rights(struct error *err);

/* These return NULL on failure. The second takes `tap`, which an earlier daemon made. */
struct link *link_create(struct error *err);
struct link *link_adopt(int tap, struct error *err);

/* Joins a new link to the host. Fails with EEXIST, and can be tried again, if its address is taken.
 */
int link_join(struct link *link, struct link_site site, struct error *err);

/* Has a link that is joined carry its guest's share of net/private.h. */
int link_translate_private(const struct link *link, struct error *err);

/* Hastens the end of the site's link at `address`, which has been closed.  */
void link_remove_remains(struct link_site site, uint32_t address);

void link_close(struct link **link);
#define auto_link __attribute__((cleanup(link_close)))
