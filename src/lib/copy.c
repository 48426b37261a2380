#include "lib/copy.h"

#include <fcntl.h>

#include "base/io.h"
#include "base/util.h"
#include "wire/file_tree.h"

#define DEFAULT_STALL_MS 300000

int copy_connect(struct params *params, struct vmfork_store *store, const char *method,
		 uint64_t stall_ms, struct vmfork_error **error)
{
	struct vmfork_result *result;
	int status = params_call(params, store, method, &result, error);
	if (status < 0)
		return status;
	int socket = vmfork_result_take_fd(result);
	vmfork_result_free(result);
	if (socket < 0)
		return error_raise(error, EPROTO, "no descriptor came with vmforkd's answer");
	(void)fcntl(socket, F_SETFL, 0);
	limit_stalls(socket, stall_ms ?: DEFAULT_STALL_MS);
	return socket;
}

static int copy(struct vmfork_store *store, bool is_inward, const char *vm, const char *host_path,
		const char *guest_path, const struct vmfork_copy_options *options,
		struct vmfork_error **error)
{
	struct params params = { 0 };
	struct vmfork_copy_options ours;
	params_import_options(&params, &ours, sizeof(ours), options, 0);
	params_text(&params, "vm", vm);
	params_text(&params, "path", guest_path);
	params_text(&params, "user", is_inward ? ours.user : NULL);
	auto_fd int socket =
		copy_connect(&params, store, is_inward ? "vm.put" : "vm.get", ours.stall_ms, error);
	if (socket < 0)
		return socket;

	struct error err;
	if (ours.socket)
		*ours.socket = socket;
	int result = is_inward ? file_tree_send(socket, host_path, &err)
			       : file_tree_receive(socket, host_path, guest_path, &err);
	if (ours.socket)
		*ours.socket = -1;
	if (result == 0)
		return 0;
	error_prefix(&err, "copying %s %s", is_inward ? "to" : "from", vm);
	return error_export(&err, error);
}

int vmfork_copy_in(struct vmfork_store *store, const char *vm, const char *host_path,
		   const char *guest_path, const struct vmfork_copy_options *options,
		   struct vmfork_error **error)
{
	return copy(store, true, vm, host_path, guest_path, options, error);
}

int vmfork_copy_out(struct vmfork_store *store, const char *vm, const char *guest_path,
		    const char *host_path, const struct vmfork_copy_options *options,
		    struct vmfork_error **error)
{
	return copy(store, false, vm, host_path, guest_path, options, error);
}
