/* A store's handle: the location of the store's daemon, and the connections to that daemon. */
#pragma once

#include <sys/queue.h>
#include <sys/types.h>

#include "lib/api.h"

struct vmfork_store {
	char *dir;
	char *socket_path;
	bool may_start;
	bool cancel_on_hangup;
	uint64_t timeout_ms;
	pid_t owner;

	/* The daemon serves a connection in order, so each request in flight has its own. */
	LIST_HEAD(, vmfork_request) requests;
	LIST_HEAD(, vmfork_events) subscriptions;
	int epoll;
	int idle_connection;

	/* Another handle of the same store, whose one connection owns VMs; or NULL. */
	struct vmfork_store *keeper;
};

/* A new non-blocking connection, after starting the daemon if that is needed and allowed. */
int store_connect(const struct vmfork_store *store, bool may_start, struct error *err);
