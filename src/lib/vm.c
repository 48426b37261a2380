/* The typed calls: each spells its options as the parameters of docs/socket.yaml. */
#include "lib/params.h"

/* In options zero means "inherit", so VMFORK_NEVER and VMFORK_DEFAULT_LIMIT stand for it. */
static void add_inherited(struct params *params, const char *key, uint64_t value)
{
	if (value == UINT64_MAX)
		params_zero(params, key);
	else
		params_number(params, key, value);
}

static void add_network(struct params *params, const char *network, const char *const *allow,
			uint64_t idle_timeout_ms)
{
	params_text(params, "network", network);
	params_list_or_empty(params, "allow", allow);
	add_inherited(params, "idle_timeout_ms", idle_timeout_ms);
}

static void add_limits(struct params *params, uint64_t cpu_quota, uint64_t host_memory,
		       uint64_t io_bps, uint64_t io_iops)
{
	add_inherited(params, "cpu_quota", cpu_quota);
	add_inherited(params, "host_memory", host_memory);
	add_inherited(params, "io_bps", io_bps);
	add_inherited(params, "io_iops", io_iops);
}

static void add_service(struct params *params, const struct vmfork_run_options *run)
{
	params_list_or_empty(params, "entrypoint", run->entrypoint);
	params_text(params, "restart", run->restart);
	params_text(params, "stop_signal", run->stop_signal);
	params_number(params, "stop_timeout_ms", run->stop_timeout_ms);
	params_list(params, "health_command", run->health_command);
	params_flag(params, "no_health_check", run->flags & VMFORK_RUN_NO_HEALTH_CHECK);
	params_number(params, "health_interval_ms", run->health_interval_ms);
	params_number(params, "health_timeout_ms", run->health_timeout_ms);
	params_number(params, "health_start_period_ms", run->health_start_period_ms);
	params_number(params, "health_start_interval_ms", run->health_start_interval_ms);
	params_number(params, "health_retries", run->health_retries);
}

static void add_guest_settings(struct params *params, const struct vmfork_run_options *run)
{
	params_mounts(params, run->volumes, run->tmpfs);
	params_flag(params, "read_only", run->flags & VMFORK_RUN_READ_ONLY);
	params_text(params, "hostname", run->hostname);
	params_list(params, "extra_hosts", run->extra_hosts);
	params_list(params, "dns", run->dns);
	params_list(params, "dns_search", run->dns_search);
	params_list(params, "sysctls", run->sysctls);
	params_list(params, "ulimits", run->ulimits);
}

static int call_on_vm(struct vmfork_store *store, const char *method, const char *vm,
		      struct vmfork_result **result, struct vmfork_error **error)
{
	struct params params = { 0 };
	params_text(&params, "vm", vm);
	return params_call(&params, store, method, result, error);
}

static struct params describe_run(struct vmfork_store *store,
				  const struct vmfork_run_options *options)
{
	struct params params = { 0 };
	struct vmfork_run_options run;
	params_import_options(
		&params, &run, sizeof(run), options,
		VMFORK_RUN_ATTACH | VMFORK_RUN_STDIN | VMFORK_RUN_TTY | VMFORK_RUN_AUTO_REMOVE |
			VMFORK_RUN_NO_AGENT | VMFORK_RUN_REQUIRE_REFLINK | VMFORK_RUN_DENY_FORK |
			VMFORK_RUN_NO_HEALTH_CHECK | VMFORK_RUN_INSECURE | VMFORK_RUN_OWNED |
			VMFORK_RUN_PUBLISH_ALL | VMFORK_RUN_READ_ONLY);
	params_text(&params, "name", run.name);
	params_host_path(&params, "rootfs", run.rootfs);
	params_text(&params, "from", run.from);
	params_image(&params, "image", run.image);
	params_text(&params, "pull", run.pull);
	params_flag(&params, "insecure", run.flags & VMFORK_RUN_INSECURE);
	params_copies(&params, "copies", run.copies);
	params_disks(&params, "disks", run.disks);
	add_service(&params, &run);
	add_guest_settings(&params, &run);
	params_host_path(&params, "kernel", run.kernel);
	params_host_path(&params, "initrd", run.initrd);
	params_text(&params, "append", run.append);
	params_text(&params, "init", run.init);
	params_text(&params, "ram", run.ram);
	params_map(&params, "labels", run.labels);
	params_list(&params, "command", run.command);
	params_list(&params, "env", run.env);
	params_text(&params, "workdir", run.workdir);
	params_text(&params, "user", run.user);
	params_text(&params, "idempotency_key", run.idempotency_key);
	params_number(&params, "memory", run.memory);
	params_number(&params, "disk_size", run.disk_size);
	params_number(&params, "cpus", run.cpus);
	params_text(&params, "cpu_model", run.cpu_model);
	params_number(&params, "rows", run.rows);
	params_number(&params, "cols", run.cols);
	params_number(&params, "allow_fork", run.allow_fork);
	if (run.flags & VMFORK_RUN_DENY_FORK)
		params_zero(&params, "allow_fork");
	add_network(&params, run.network, run.allow, run.idle_timeout_ms);
	add_limits(&params, run.cpu_quota, run.host_memory, run.io_bps, run.io_iops);
	params_list_or_empty(&params, "ports", run.ports);
	params_flag(&params, "attach", run.flags & VMFORK_RUN_ATTACH);
	params_flag(&params, "stdin", run.flags & VMFORK_RUN_STDIN);
	params_flag(&params, "tty", run.flags & VMFORK_RUN_TTY);
	params_flag(&params, "auto_remove", run.flags & VMFORK_RUN_AUTO_REMOVE);
	params_flag(&params, "no_agent", run.flags & VMFORK_RUN_NO_AGENT);
	params_flag(&params, "require_reflink", run.flags & VMFORK_RUN_REQUIRE_REFLINK);
	params_flag(&params, "publish_all", run.flags & VMFORK_RUN_PUBLISH_ALL);
	if (run.flags & VMFORK_RUN_OWNED)
		params_owner(&params, store);
	return params;
}

int vmfork_run(struct vmfork_store *store, const struct vmfork_run_options *options,
	       struct vmfork_result **result, struct vmfork_error **error)
{
	struct params params = describe_run(store, options);
	return params_call(&params, store, "vm.run", result, error);
}

int vmfork_begin_run(struct vmfork_store *store, const struct vmfork_run_options *options,
		     struct vmfork_request **request, struct vmfork_error **error)
{
	struct params params = describe_run(store, options);
	return params_begin(&params, store, "vm.run", request, error);
}

static struct params describe_fork(struct vmfork_store *store, const char *vm,
				   const struct vmfork_fork_options *options)
{
	struct params params = { 0 };
	struct vmfork_fork_options ours;
	params_import_options(&params, &ours, sizeof(ours), options,
			      VMFORK_FORK_PAUSED | VMFORK_FORK_REQUIRE_REFLINK | VMFORK_FORK_OWNED |
				      VMFORK_FORK_SHARE_VOLUMES);
	params_text(&params, "vm", vm);
	params_text(&params, "name", ours.name);
	params_text(&params, "ram", ours.ram);
	params_text(&params, "idempotency_key", ours.idempotency_key);
	params_number(&params, "count", ours.count);
	add_network(&params, ours.network, ours.allow, ours.idle_timeout_ms);
	add_limits(&params, ours.cpu_quota, ours.host_memory, ours.io_bps, ours.io_iops);
	params_list_or_empty(&params, "ports", ours.ports);
	params_flag(&params, "paused", ours.flags & VMFORK_FORK_PAUSED);
	params_flag(&params, "require_reflink", ours.flags & VMFORK_FORK_REQUIRE_REFLINK);
	params_flag(&params, "share_volumes", ours.flags & VMFORK_FORK_SHARE_VOLUMES);
	if (ours.flags & VMFORK_FORK_OWNED)
		params_owner(&params, store);
	return params;
}

int vmfork_fork(struct vmfork_store *store, const char *vm,
		const struct vmfork_fork_options *options, struct vmfork_result **result,
		struct vmfork_error **error)
{
	struct params params = describe_fork(store, vm, options);
	return params_call(&params, store, "vm.fork", result, error);
}

int vmfork_begin_fork(struct vmfork_store *store, const char *vm,
		      const struct vmfork_fork_options *options, struct vmfork_request **request,
		      struct vmfork_error **error)
{
	struct params params = describe_fork(store, vm, options);
	return params_begin(&params, store, "vm.fork", request, error);
}

int vmfork_prewarm(struct vmfork_store *store, const char *source, uint64_t count,
		   struct vmfork_result **result, struct vmfork_error **error)
{
	struct params params = { 0 };
	params_text(&params, "source", source);
	params_zero(&params, "count");
	params_number(&params, "count", count);
	return params_call(&params, store, "prewarm", result, error);
}

int vmfork_list(struct vmfork_store *store, const struct vmfork_list_options *options,
		struct vmfork_result **result, struct vmfork_error **error)
{
	struct params params = { 0 };
	struct vmfork_list_options ours;
	params_import_options(&params, &ours, sizeof(ours), options, VMFORK_LIST_ALL);
	params_flag(&params, "all", ours.flags & VMFORK_LIST_ALL);
	return params_call(&params, store, "vm.list", result, error);
}

int vmfork_pause(struct vmfork_store *store, const char *vm, struct vmfork_result **result,
		 struct vmfork_error **error)
{
	return call_on_vm(store, "vm.pause", vm, result, error);
}

int vmfork_resume(struct vmfork_store *store, const char *vm, struct vmfork_result **result,
		  struct vmfork_error **error)
{
	return call_on_vm(store, "vm.resume", vm, result, error);
}

int vmfork_hibernate(struct vmfork_store *store, const char *vm, struct vmfork_result **result,
		     struct vmfork_error **error)
{
	return call_on_vm(store, "vm.hibernate", vm, result, error);
}

int vmfork_wake(struct vmfork_store *store, const char *vm, struct vmfork_result **result,
		struct vmfork_error **error)
{
	return call_on_vm(store, "vm.wake", vm, result, error);
}

int vmfork_update(struct vmfork_store *store, const char *vm,
		  const struct vmfork_update_options *options, struct vmfork_result **result,
		  struct vmfork_error **error)
{
	struct params params = { 0 };
	struct vmfork_update_options ours;
	params_import_options(&params, &ours, sizeof(ours), options, VMFORK_UPDATE_REQUIRE_REFLINK);
	params_text(&params, "vm", vm);
	params_text(&params, "ram", ours.ram);
	add_network(&params, ours.network, ours.allow, ours.idle_timeout_ms);
	add_limits(&params, ours.cpu_quota, ours.host_memory, ours.io_bps, ours.io_iops);
	params_flag(&params, "require_reflink", ours.flags & VMFORK_UPDATE_REQUIRE_REFLINK);
	return params_call(&params, store, "vm.update", result, error);
}

static struct params describe_snapshot(const char *vm, const char *name,
				       const struct vmfork_snapshot_options *options)
{
	struct params params = { 0 };
	struct vmfork_snapshot_options ours;
	params_import_options(&params, &ours, sizeof(ours), options,
			      VMFORK_SNAPSHOT_REQUIRE_REFLINK);
	params_text(&params, "vm", vm);
	params_text(&params, "name", name);
	params_text(&params, "idempotency_key", ours.idempotency_key);
	params_flag(&params, "require_reflink", ours.flags & VMFORK_SNAPSHOT_REQUIRE_REFLINK);
	return params;
}

int vmfork_snapshot(struct vmfork_store *store, const char *vm, const char *name,
		    const struct vmfork_snapshot_options *options, struct vmfork_result **result,
		    struct vmfork_error **error)
{
	struct params params = describe_snapshot(vm, name, options);
	return params_call(&params, store, "vm.snapshot", result, error);
}

int vmfork_begin_snapshot(struct vmfork_store *store, const char *vm, const char *name,
			  const struct vmfork_snapshot_options *options,
			  struct vmfork_request **request, struct vmfork_error **error)
{
	struct params params = describe_snapshot(vm, name, options);
	return params_begin(&params, store, "vm.snapshot", request, error);
}

static struct params describe_remove(const char *vm, const struct vmfork_remove_options *options)
{
	struct params params = { 0 };
	struct vmfork_remove_options ours;
	params_import_options(&params, &ours, sizeof(ours), options, VMFORK_REMOVE_FORCE);
	params_text(&params, "vm", vm);
	params_flag(&params, "force", ours.flags & VMFORK_REMOVE_FORCE);
	return params;
}

int vmfork_remove(struct vmfork_store *store, const char *vm,
		  const struct vmfork_remove_options *options, struct vmfork_result **result,
		  struct vmfork_error **error)
{
	struct params params = describe_remove(vm, options);
	return params_call(&params, store, "vm.remove", result, error);
}

int vmfork_begin_remove(struct vmfork_store *store, const char *vm,
			const struct vmfork_remove_options *options,
			struct vmfork_request **request, struct vmfork_error **error)
{
	struct params params = describe_remove(vm, options);
	return params_begin(&params, store, "vm.remove", request, error);
}

static struct params describe_exec(const char *vm, const char *const *command,
				   const struct vmfork_exec_options *options)
{
	struct params params = { 0 };
	struct vmfork_exec_options exec;
	params_import_options(&params, &exec, sizeof(exec), options,
			      VMFORK_EXEC_DETACH | VMFORK_EXEC_STDIN | VMFORK_EXEC_TTY);
	params_text(&params, "vm", vm);
	params_list(&params, "command", command);
	params_list(&params, "env", exec.env);
	params_text(&params, "workdir", exec.workdir);
	params_text(&params, "user", exec.user);
	params_text(&params, "session", exec.session);
	params_number(&params, "timeout_ms", exec.timeout_ms);
	params_number(&params, "rows", exec.rows);
	params_number(&params, "cols", exec.cols);
	params_flag(&params, "detach", exec.flags & VMFORK_EXEC_DETACH);
	params_flag(&params, "stdin", exec.flags & VMFORK_EXEC_STDIN);
	params_flag(&params, "tty", exec.flags & VMFORK_EXEC_TTY);
	return params;
}

int vmfork_exec(struct vmfork_store *store, const char *vm, const char *const *command,
		const struct vmfork_exec_options *options, struct vmfork_result **result,
		struct vmfork_error **error)
{
	struct params params = describe_exec(vm, command, options);
	return params_call(&params, store, "vm.exec", result, error);
}

int vmfork_begin_exec(struct vmfork_store *store, const char *vm, const char *const *command,
		      const struct vmfork_exec_options *options, struct vmfork_request **request,
		      struct vmfork_error **error)
{
	struct params params = describe_exec(vm, command, options);
	return params_begin(&params, store, "vm.exec", request, error);
}

int vmfork_attach(struct vmfork_store *store, const char *vm, const char *session,
		  const struct vmfork_attach_options *options, struct vmfork_result **result,
		  struct vmfork_error **error)
{
	struct params params = { 0 };
	struct vmfork_attach_options ours;
	params_import_options(&params, &ours, sizeof(ours), options, 0);
	params_text(&params, "vm", vm);
	params_text(&params, "session", session);
	params_number(&params, "rows", ours.rows);
	params_number(&params, "cols", ours.cols);
	return params_call(&params, store, "vm.attach", result, error);
}

int vmfork_begin(struct vmfork_store *store, const char *method, const char *vm,
		 struct vmfork_request **request, struct vmfork_error **error)
{
	struct params params = { 0 };
	params_text(&params, "vm", vm);
	return params_begin(&params, store, method, request, error);
}
