/* The daemon's exit. */
#include "daemon/host/cgroup.h"
#include "daemon/host/parallel.h"
#include "daemon/ops/hibernate.h"
#include "daemon/ops/lifecycle.h"
#include "daemon/ops/ops.h"
#include "daemon/ops/spare.h"
#include "net/pool.h"
#include "wire/daemon_protocol.h"

struct everyone {
	struct vm_list list;
	bool failed;
	struct error *err; /* For the first to fail. */
};

/* One that fails does not keep the others from being saved. */
static int hibernate_one(void *context, size_t index, struct error *err)
{
	struct everyone *all = context;
	auto_acquired struct vm *vm = lifecycle_acquire(all->list.vms[index], err);

	if (vm && hibernate(vm, NULL, err) < 0) {
		daemon_log("%s", err->message);
		if (!__atomic_exchange_n(&all->failed, true, __ATOMIC_RELAXED))
			*all->err = *err;
	}
	return 0;
}

int shutdown_hibernate_all(struct error *err)
{
	struct error ignored;

	operations_stop();
	struct everyone all = { registry_all(), .err = err };
	parallel_for(all.list.count, hibernate_one, &all, &ignored);
	vm_list_free(&all.list);
	if (!all.failed)
		return 0;
	operations_resume();
	return error_wrap(err, "the daemon goes on");
}

void shutdown_retire_socket(void)
{
	if (!host.keeps_socket)
		unlinkat(host.store.root, DAEMON_SOCKET, 0);
}

_Noreturn void shutdown_exit(void)
{
	spare_shut_down();
	pool_shut_down();
	cgroup_shut_down();
	daemon_log_fields("info", json_pack("{ss}", "message", "exiting"));
	_exit(EXIT_SUCCESS);
}
