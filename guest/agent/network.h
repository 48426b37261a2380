/* The guest's interfaces, set up once: wire/guest_network.h is the same in every clone. */
#pragma once

#include "base/error.h"

int network_start(struct error *err);
