/* Routes that read and write a sandbox's files, which pass through piece by piece. */
#include "sandbox/routes/routes.h"
#include "sandbox/util/backend.h"

static void close_guest_file(void *file)
{
	vmfork_file_close(file);
}

static int parse_mode(const char *text, uint64_t *mode, struct error *err)
{
	*mode = strtoull(text, NULL, 8);
	if (text[0] && (text[strspn(text, "01234567")] || *mode == 0 || *mode > 0777))
		return error_set(err, EINVAL, "mode must be octal, from 1 to 777, not %.20s", text);
	return 0;
}

/* Unless it is open already. */
static int open_file(struct request *request, uint32_t flags, struct error *err)
{
	if (request->context)
		return 0;

	const struct lease *lease = request->lease;
	struct vmfork_file_options options = { sizeof(options), flags,
					       .user = lease->profile.user };
	if (parse_mode(json_text(request->params, "mode"), &options.mode, err) < 0)
		return error_result(err);

	struct vmfork_file *file;
	auto_free char *path =
		path_resolve(lease->profile.workdir, json_text(request->params, "path"));
	if (backend_open_file(lease->id, path, &options, &file, err) < 0)
		return error_result(err);
	request->context = file;
	request->drop = close_guest_file;
	return 0;
}

static ssize_t give_file(struct request *request, const void **data, struct error *err)
{
	struct vmfork_error *error = NULL;
	size_t size = 0;
	int status = vmfork_file_read(request->context, data, &size, &error);
	return backend_check_guest(status, &error, err) < 0 ? status : (ssize_t)size;
}

int route_read_file(struct request *request, struct error *err)
{
	if (open_file(request, 0, err) < 0)
		return error_result(err);
	return http_reply_stream(request, 200, "application/octet-stream", HTTP_ANY_SIZE,
				 give_file);
}

int take_write_file(struct request *request, const char *data, size_t size, struct error *err)
{
	struct vmfork_error *error = NULL;
	if (open_file(request, VMFORK_FILE_WRITE, err) < 0)
		return error_result(err);
	return backend_check_guest(vmfork_file_write(request->context, data, size, &error), &error,
				   err);
}

int route_write_file(struct request *request, struct error *err)
{
	struct vmfork_error *error = NULL;
	if (open_file(request, VMFORK_FILE_WRITE, err) < 0 ||
	    backend_check_guest(vmfork_file_commit(request->context, &error), &error, err) < 0)
		return error_result(err);
	return http_reply(request, 204, NULL);
}
