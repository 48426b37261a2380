#include "sandbox/util/backend.h"

#define KEPT_STORES 32

/* Handles that no thread is using. Each keeps its connection for the next call. */
static struct idle {
	struct vmfork_store *stores[KEPT_STORES];
	size_t count;
} idle[2]; /* By backend_may_start_daemon. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
_Thread_local bool backend_may_start_daemon;
atomic_bool backend_was_interrupted;

static int take_error(int code, struct vmfork_error **error, struct error *err)
{
	error_format(err, code, "%s", vmfork_error_message(*error));
	vmfork_error_free(take_ptr(*error));
	if (backend_is_restarting(err))
		backend_was_interrupted = true;
	return error_result(err);
}

static int check(int status, struct vmfork_error **error, struct error *err)
{
	return status >= 0 ? status
			   : take_error(status == -ECANCELED ? ECONNRESET : -status, error, err);
}

/* Streams and files bypass the daemon, so a lost connection means that the guest has gone. */
int backend_check_guest(int status, struct vmfork_error **error, struct error *err)
{
	if (status != -ECONNRESET)
		return status >= 0 ? status : take_error(-status, error, err);
	vmfork_error_free(take_ptr(*error));
	return error_set(err, EHOSTDOWN,
			 "the sandbox was destroyed, hibernated or stopped meanwhile");
}

int backend_open(uint64_t timeout_ms, struct vmfork_store **store, struct error *err)
{
	uint32_t flags = backend_may_start_daemon ? VMFORK_OPEN_START_DAEMON : 0;
	struct vmfork_open_options options = { sizeof(options), flags, settings.store, timeout_ms };
	struct vmfork_error *error = NULL;
	return check(vmfork_open(&options, store, &error), &error, err);
}

static int borrow(struct vmfork_store **store, struct error *err)
{
	struct idle *kept = &idle[backend_may_start_daemon];

	pthread_mutex_lock(&lock);
	*store = kept->count ? kept->stores[--kept->count] : NULL;
	pthread_mutex_unlock(&lock);
	return *store ? 0 : backend_open(0, store, err);
}

static void give_back(struct vmfork_store **store)
{
	struct idle *kept = &idle[backend_may_start_daemon];

	pthread_mutex_lock(&lock);
	if (*store && kept->count < KEPT_STORES)
		kept->stores[kept->count++] = take_ptr(*store);
	pthread_mutex_unlock(&lock);
	vmfork_close(*store);
}

#define auto_store __attribute__((cleanup(give_back)))

json_t *backend_call(struct call *call, struct error *err)
{
	auto_json json_t *params = take_ptr(call->params);
	auto_free char *text = params ? json_dumps(params, JSON_COMPACT) : NULL;
	struct vmfork_request_options options = { sizeof(options), 0, call->timeout_ms };
	auto_store struct vmfork_store *store = NULL;
	struct vmfork_request *request = NULL;
	struct vmfork_result *result = NULL;
	struct vmfork_error *error = NULL;

	if (borrow(&store, err) < 0)
		return NULL;
	int status = vmfork_request_start(store, call->method, text, &options, &request, &error);
	if (status == 0)
		status = vmfork_request_wait(request, &result, &error);
	vmfork_request_free(request);
	call->exit_status = vmfork_error_exit_status(error);
	if (check(status, &error, err) < 0)
		return NULL;

	call->fd = call->wants_fd ? vmfork_result_take_fd(result) : -1;
	json_t *json = json_loads(vmfork_result_json(result), JSON_ALLOW_NUL, NULL);
	vmfork_result_free(result);
	return allocated(json);
}

json_t *backend_ask(const char *method, json_t *params, struct error *err)
{
	return backend_call(&(struct call){ method, params }, err);
}

int backend_do(const char *method, json_t *params, struct error *err)
{
	auto_json json_t *result = backend_ask(method, params, err);
	return result ? 0 : error_result(err);
}

int backend_vm(const char *method, const char *vm, uint64_t timeout_ms, char state[NAME_SIZE],
	       struct error *err)
{
	struct call call = { method, json_pack("{ss}", "vm", vm), timeout_ms };
	auto_json json_t *described = backend_call(&call, err);
	if (state)
		(void)snprintf(state, NAME_SIZE, "%s", json_text(described, "state"));
	return described ? 0 : error_result(err);
}

void backend_remove(const char *vm)
{
	struct error err;
	if (backend_do("vm.remove", json_pack("{ss sb}", "vm", vm, "force", true), &err) < 0 &&
	    err.code != ENOENT && !backend_is_restarting(&err))
		daemon_log_about(vm, NULL, "%s", err.message);
}

int backend_open_file(const char *vm, const char *path, const struct vmfork_file_options *options,
		      struct vmfork_file **file, struct error *err)
{
	auto_store struct vmfork_store *store = NULL;
	struct vmfork_error *error = NULL;

	if (borrow(&store, err) < 0)
		return error_result(err);
	return check(vmfork_file_open(store, vm, path, options, file, &error), &error, err);
}
