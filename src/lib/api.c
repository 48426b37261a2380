#include "lib/api.h"

#include <string.h>

#include "base/util.h"

/* Far more than any options will need, and little enough to catch a size that was never set. */
#define MAX_OPTIONS_SIZE 4096

struct options_header {
	uint32_t size;
	uint32_t flags;
};

const char *vmfork_version(void)
{
	return VMFORK_VERSION;
}

void error_store(const struct error *err, int exit_status, struct vmfork_error **error)
{
	if (!error)
		return;
	size_t size = strlen(err->message) + 1;
	*error = malloc(sizeof(**error) + size);
	if (!*error)
		return;
	(*error)->exit_status = exit_status;
	memcpy((*error)->message, err->message, size);
}

const char *vmfork_error_message(const struct vmfork_error *error)
{
	return error ? error->message : "out of memory";
}

int vmfork_error_exit_status(const struct vmfork_error *error)
{
	return error ? error->exit_status : OWN_FAILURE_STATUS;
}

void vmfork_error_free(struct vmfork_error *error)
{
	free(error);
}

int options_import(void *ours, size_t size, const void *theirs, uint32_t known_flags,
		   struct error *err)
{
	memset(ours, 0, size);
	if (!theirs)
		return 0;

	struct options_header header;
	memcpy(&header, theirs, sizeof(header));
	if (header.size < sizeof(header) || header.size > MAX_OPTIONS_SIZE ||
	    header.size % sizeof(uint64_t))
		return error_set(err, EINVAL, "the options' size is %u: set it to their sizeof",
				 header.size);

	bool unknown = header.flags & ~known_flags;
	for (size_t i = size; i < header.size; i++)
		unknown |= ((const char *)theirs)[i] != 0;
	if (unknown)
		return error_set(err, ENOTSUP,
				 "an option is unknown to libvmfork %s: upgrade the library",
				 VMFORK_VERSION);
	memcpy(ours, theirs, MIN(size, header.size));
	return 0;
}

int path_make_absolute(const char *path, char **absolute, struct error *err)
{
	auto_free char *cwd = NULL;
	if (path[0] != '/' && !(cwd = getcwd(NULL, 0)))
		return error_errno(err, "finding %s from the working directory", path);

	char *joined;
	if (asprintf(&joined, "%s%s%s", cwd ? cwd : "", cwd && cwd[1] ? "/" : "", path) < 0)
		return error_set(err, ENOMEM, "out of memory");
	*absolute = joined;
	return 0;
}
