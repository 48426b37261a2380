#include "sandbox/backend.h"

#include <stdatomic.h>

#define KEPT_STORES 32

/* A store is one thread's at a time. Those that are kept spare the next call a new connection. */
static struct shelf {
	struct vmfork_store *stores[KEPT_STORES];
	size_t count;
} shelves[2];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool is_background;
static atomic_bool was_interrupted;

void backend_work_in_background(void)
{
	is_background = true;
}

bool backend_was_interrupted(void)
{
	return atomic_exchange(&was_interrupted, false);
}

static int borrow(struct vmfork_store **store, struct vmfork_error **error)
{
	struct vmfork_open_options options = { sizeof(options),
					       is_background ? 0 : VMFORK_OPEN_START_DAEMON,
					       settings.store };
	struct shelf *shelf = &shelves[is_background];

	hold(&lock);
	if (shelf->count == 0)
		return vmfork_open(&options, store, error);
	*store = shelf->stores[--shelf->count];
	return 0;
}

static void give_back(struct vmfork_store **store)
{
	struct shelf *shelf = &shelves[is_background];

	hold(&lock);
	if (*store && shelf->count < KEPT_STORES)
		shelf->stores[shelf->count++] = *store;
	else
		vmfork_close(*store);
}

#define auto_store __attribute__((cleanup(give_back)))

int backend_check(int status, struct vmfork_error **error, struct error *err)
{
	if (status >= 0)
		return status;
	error_format(err, -status, "%s", vmfork_error_message(*error));
	vmfork_error_free(take_ptr(*error));
	if (backend_is_away(err) || err->code == ECONNRESET)
		was_interrupted = true;
	return error_result(err);
}

int backend_check_guest(int status, struct vmfork_error **error, struct error *err)
{
	if (status != -ECONNRESET)
		return backend_check(status, error, err);
	vmfork_error_free(take_ptr(*error));
	return error_set(err, EHOSTDOWN,
			 "the sandbox was destroyed, hibernated or stopped meanwhile");
}

json_t *backend_call(struct call *call, struct error *err)
{
	auto_json json_t *params = take_ptr(call->params);
	auto_free char *text = params ? json_dumps(params, JSON_COMPACT) : NULL;
	struct vmfork_request_options options = { sizeof(options), 0, call->timeout_ms };
	auto_store struct vmfork_store *store = NULL;
	struct vmfork_request *request = NULL;
	struct vmfork_result *result = NULL;
	struct vmfork_error *error = NULL;

	int status = borrow(&store, &error);
	if (status == 0)
		status =
			vmfork_request_start(store, call->method, text, &options, &request, &error);
	if (status == 0)
		status = vmfork_request_wait(request, &result, &error);
	vmfork_request_free(request);
	call->exit_status = vmfork_error_exit_status(error);
	if (backend_check(status, &error, err) < 0)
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

void backend_remove(const char *vm)
{
	struct error err;
	if (backend_do("vm.remove", json_pack("{ss sb}", "vm", vm, "force", true), &err) < 0 &&
	    err.code != ENOENT && err.code != ECONNRESET && !backend_is_away(&err))
		daemon_log_about(vm, NULL, "%s", err.message);
}

int backend_open_file(const char *vm, const char *path, const struct vmfork_file_options *options,
		      struct vmfork_file **file, struct error *err)
{
	auto_store struct vmfork_store *store = NULL;
	struct vmfork_error *error = NULL;

	int status = borrow(&store, &error);
	if (status == 0)
		status = vmfork_file_open(store, vm, path, options, file, &error);
	return backend_check(status, &error, err);
}
