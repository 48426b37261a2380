/*
 * Routes that read and write a sandbox's files, which pass through piece by piece. An agent that is
 * older than the helper copies them itself, with root's rights.
 */
#include "sandbox/routes/routes.h"

struct transfer {
	struct helper helper;
	struct vmfork_file *file; /* In place of the helper. */
};

static void transfer_drop(void *context)
{
	auto_free struct transfer *transfer = context;
	helper_close(&transfer->helper);
	vmfork_file_close(transfer->file);
}

static int parse_mode(const char *text, uint64_t *mode, struct error *err)
{
	*mode = strtoull(text, NULL, 8);
	if (text[0] && (text[strspn(text, "01234567")] || *mode == 0 || *mode > 0777))
		return error_set(err, EINVAL, "mode must be octal, from 1 to 777, not %.20s", text);
	return 0;
}

/* Unless it is open already. */
static int open_file(struct request *request, bool writes, struct error *err)
{
	if (request->context)
		return 0;

	const struct lease *lease = request->lease;
	struct vmfork_file_options options = { sizeof(options), writes ? VMFORK_FILE_WRITE : 0,
					       .user = lease->profile.user };
	auto_free char *path = routes_path(request, "path");
	struct transfer *transfer = request->context = allocated(malloc(sizeof(*transfer)));

	*transfer = (struct transfer){ NEW_HELPER };
	transfer->helper.channel.client = writes ? -1 : request->socket;
	request->drop = transfer_drop;
	if (parse_mode(json_text(request->params, "mode"), &options.mode, err) < 0)
		return error_result(err);
	int result = helper_open(&transfer->helper,
				 routes_file_call(request, writes ? "put" : "read"), err);
	if (result == -ENOTSUP && !json_object_get(request->params, "user"))
		return backend_open_file(lease->id, path, &options, &transfer->file, err);
	if (result < 0 || !writes)
		return result ?: helper_expect(&transfer->helper, HELPER_READY, err);

	struct frame fields = { 0 };
	if (path[strlen(path) - 1] == '/')
		return error_set(err, EISDIR, "cannot write %s: it names a directory", path);
	frame_add(&fields, "path", "%s", path);
	frame_add(&fields, "kind", "file");
	frame_add(&fields, "quiet", "1");
	if (options.mode)
		frame_add(&fields, "mode", "%ju", (uintmax_t)options.mode);
	return helper_send_entry(&transfer->helper, &fields, err);
}

static ssize_t give_file(struct request *request, const void **data, struct error *err)
{
	struct transfer *transfer = request->context;
	struct vmfork_error *error = NULL;
	size_t size = 0;

	if (!transfer->file)
		return helper_next_data(&transfer->helper, data, err);
	int status = vmfork_file_read(transfer->file, data, &size, &error);
	return backend_check_guest(status, &error, err) < 0 ? status : (ssize_t)size;
}

int route_read_file(struct request *request, struct error *err)
{
	return open_file(request, false, err)
		       ?: http_reply_stream(request, 200, "application/octet-stream", HTTP_ANY_SIZE,
					    give_file);
}

int take_write_file(struct request *request, const char *data, size_t size, struct error *err)
{
	struct vmfork_error *error = NULL;
	if (open_file(request, true, err) < 0)
		return error_result(err);

	struct transfer *transfer = request->context;
	return transfer->file
		       ? backend_check_guest(vmfork_file_write(transfer->file, data, size, &error),
					     &error, err)
		       : helper_send_data(&transfer->helper, data, size, err);
}

int route_write_file(struct request *request, struct error *err)
{
	struct vmfork_error *error = NULL;
	if (open_file(request, true, err) < 0)
		return error_result(err);

	struct transfer *transfer = request->context;
	int result = transfer->file ? backend_check_guest(vmfork_file_commit(transfer->file, &error), &error, err)
				    : helper_send_data(&transfer->helper, "", 0, err) ?: helper_finish(&transfer->helper, err);
	return result ?: http_reply(request, 204, NULL);
}
