/* The options that run, fork and update share. */
#pragma once

#include <string.h>
#include <vmfork.h>

#include "options.h"

#define NOT_GIVEN UINT64_MAX

struct network_args {
	const char *network;
	struct list allow;
	struct list ports;
	uint64_t idle_timeout_ms; /* Starts as NOT_GIVEN. */
};

/* clang-format off */
#define NETWORK_OPTIONS(args) \
	{ "network", 0, "nat|restricted|none", "Reach public addresses, what is allowed, or nothing", \
	  .text = &(args).network }, \
	{ "net", 0, "nat|none", .text = &(args).network }, \
	{ "allow", 0, "CIDR|NAME[:PORT]", "Reach this too; `none` clears the list", .list = &(args).allow }, \
	{ "idle-timeout", 0, "DURATION", "Hibernate when idle for this long; 0 for never", \
	  .duration = &(args).idle_timeout_ms }

#define PUBLISH_OPTION(args) \
	{ "publish", 'p', "[IP:]HOST:GUEST[/udp]", "Publish a port; HOST 0 picks one", \
	  .list = &(args).ports }
/* clang-format on */

/* As the library takes a list: NULL to inherit it, and empty for the one word "none". */
static inline const char *const *network_list(const struct list *list)
{
	bool is_none = list->count == 1 && strcmp(list->items[0], "none") == 0;
	return is_none ? list->items + 1 : list->items;
}

static inline uint64_t network_idle_timeout(const struct network_args *args)
{
	if (args->idle_timeout_ms == NOT_GIVEN)
		return 0;
	return args->idle_timeout_ms ? args->idle_timeout_ms : VMFORK_NEVER;
}
