/*
 * A guest's name server. It knows the names in the guest's stack, and passes other queries to the
 * host's own resolver, from the host's namespace. Translating the packets would not do, since
 * resolvers on loopback answer only there.
 */
#pragma once

#include "base/loop.h"
#include "net/names.h"

struct dns;

/* Serves the link's two sockets from `loop`, whose handlers never block. NULL on failure. */
struct dns *dns_start(int loop, const struct link *link, struct error *err);

/* While it is local, as at first, it asks the host about the allowed names alone. */
void dns_set_local(struct dns *dns, bool is_local);

/* They last as long as `dns`. Close them before it is stopped. */
struct names *dns_names(const struct dns *dns);

/* Must not run at the same time as a handler of `loop`. Queries under way are still answered. */
void dns_stop(int loop, struct dns **dns);
