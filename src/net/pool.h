/*
 * Hands out the store's links, each at an address of its subnet. Making a link takes as long as a
 * fork, so while any is in use a thread keeps a few spare ones ready. The pool also installs the
 * host's table before the first link, and removes it after the last. Any thread may call these.
 */
#pragma once

#include "net/link.h"

#define DEFAULT_SUBNET "10.213.0.0/16"

/* `subnet` is as the user wrote it. Its first address is the host's. This changes no device. */
int pool_init(const char *subnet, uint32_t group, uint32_t spares, struct error *err);
struct range pool_subnet(void);

/* Has the host's firewall, or pasta, carry guests' traffic. Taking a link does this too. */
void pool_open_way_out(void);

/* Returns a link at the address `wanted` if that is free, else at any, or NULL on failure. */
struct link *pool_take(uint32_t wanted, struct error *err);

/*
 * Returns the link of a VMM that outlived its daemon, or NULL on failure. Owns `tap` either way.
 * The caller must then call link_set_policy(), even for the default policy.
 */
struct link *pool_adopt(int tap, uint32_t address, struct error *err);

/* Counts a link that is yet to be adopted as in use, or stops that, so that the table stays. */
void pool_await_adoption(bool awaits);

/* Closes a link. Links are never reused, so that nothing of one VM is left for the next. */
void pool_give_up(struct link **link);

/* Call just before the process exits. Leaves nothing on the host, unless a VM has a link. */
void pool_shut_down(void);
