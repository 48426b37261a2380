/* Helpers for libnl: scoped clean-up, errors and addresses. */
#pragma once

#include <netlink/addr.h>
#include <netlink/cache.h>
#include <netlink/netlink.h>

#include "net/netns.h"

static inline void netlink_close(struct nl_sock **socket)
{
	nl_socket_free(*socket);
}

/* Any of libnl's objects, such as a link or a route. */
static inline void netlink_put(void *pointer)
{
	nl_object_put(*(struct nl_object **)pointer);
}

static inline void netlink_put_address(struct nl_addr **address)
{
	nl_addr_put(*address);
}

static inline void netlink_free_cache(struct nl_cache **cache)
{
	nl_cache_free(*cache);
}

#define auto_netlink __attribute__((cleanup(netlink_close)))
#define auto_nl_object __attribute__((cleanup(netlink_put)))
#define auto_nl_address __attribute__((cleanup(netlink_put_address)))
#define auto_nl_cache __attribute__((cleanup(netlink_free_cache)))

/* Opens a socket in the namespace `space`. Returns NULL on failure. */
struct nl_sock *netlink_open(int space, int protocol, struct error *err);

/* Turns a negative result of libnl into an error that begins with `doing`. Otherwise returns 0. */
int netlink_check(int result, const char *doing, struct error *err);

/* Convert to and from IPv4 addresses in host byte order. An address of another kind gives 0. */
struct nl_addr *netlink_address(uint32_t address);
uint32_t netlink_ipv4(const struct nl_addr *address);
