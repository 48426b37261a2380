/*
 * Gets VMs' traffic past the host's own firewall. One nftables table's accept does not overrule
 * another's drop, so this has iptables (which ufw and Docker use) and firewalld accept VMs' links,
 * again after each reload. It finds any other chain that would drop their traffic. The policy of
 * VMs does not depend on any of this.
 *
 * Any thread may call these.
 */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* Call once. With `is_manual`, the host's firewall is only looked at. */
void admission_init(bool is_manual);

/* Call before a link is used. The first call does the work, and starts following changes. */
void admission_need(void);

/*
 * Fails, with a lasting cure, if the host's firewall drops what VMs forward; and `with_input`, if
 * it drops their connections to the host. The first goes by the last look, and is quick. The second
 * looks again, and changes nothing.
 */
int admission_check(bool with_input, struct error *err);
int admission_diagnose(struct error *err);
