/*
 * The store's links and their addresses. Making a link takes as long as a fork, so while any is in
 * use a few more are kept ready.
 */
#pragma once

#include "net/link.h"

#define DEFAULT_SUBNET "10.213.0.0/16"

/* `subnet` is as the user wrote it. Its first address is the host's. Changes nothing yet. */
int pool_init(const char *subnet, uint32_t group, struct error *err);
struct range pool_subnet(void);

/* A link at the address `wanted` if that is free, else at any. Returns NULL on failure. */
struct link *pool_take(uint32_t wanted, struct error *err);

/* Has that many kept ready, if any link is in use, up to a now_ns() time. */
void pool_expect(uint32_t count, uint64_t until);

/* The same for the link of a VMM that outlived its daemon. Takes `tap`. */
struct link *pool_adopt(int tap, uint32_t address, struct error *err);

/* Keeps the firewall in place meanwhile, for a link that has yet to be adopted. */
void pool_await_adoption(bool awaits);

/* Links are not used twice, so that nothing of one VM is left for the next. */
void pool_give_up(struct link **link);

/* Before the process exits: leaves nothing on the host, unless a VM has a link. */
void pool_shut_down(void);
