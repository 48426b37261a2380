/* Checks for `vmctl doctor` of what on the host would get in the way of VMs' networks. */
#pragma once

#include "base/address.h"

/* Fails, naming the route, if one of the host's overlaps `subnet`. */
int diagnose_subnet(struct range subnet, struct error *err);
