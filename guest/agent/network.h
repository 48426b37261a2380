/* The guest's interfaces, set up once: wire/guest_network.h is the same in every clone. */
#pragma once

#include "wire/frame.h"

int network_start(const struct frame *request, struct error *err);
int network_await_link(int stream, const struct frame *request, struct error *err);
