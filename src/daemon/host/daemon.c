#include "daemon/host/daemon.h"

#include "daemon/host/cgroup.h"
#include "daemon/ops/spare.h"
#include "net/pool.h"
#include "wire/daemon_protocol.h"

void daemon_retire_socket(const struct daemon *daemon)
{
	if (!daemon->keeps_socket)
		unlinkat(daemon->store.root, DAEMON_SOCKET, 0);
}

_Noreturn void daemon_exit(void)
{
	pool_shut_down();
	spare_shut_down();
	cgroup_shut_down();
	daemon_log_fields("info", json_pack("{ss}", "message", "exiting"));
	_exit(EXIT_SUCCESS);
}
