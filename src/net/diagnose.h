/* What else on the host would get in the way of VMs' networks. Each fails with what it found. */
#pragma once

#include "base/address.h"

int diagnose_subnet(struct range subnet, struct error *err);
int diagnose_forwarding(struct error *err);
