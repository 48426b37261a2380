#include "base/file_replace.h"

#include <fcntl.h>

#include "base/io.h"
#include "base/util.h"

int file_replace(int dir, const char *name, const char *text, bool durable, struct error *err)
{
	char temporary[NAME_MAX + 1];
	(void)snprintf(temporary, sizeof(temporary), "%s" FILE_REPLACE_SUFFIX, name);

	auto_fd int fd = openat(dir, temporary, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	if (fd < 0 || write_full(fd, text, strlen(text)) < 0 || write_full(fd, "\n", 1) < 0 ||
	    (durable && fsync(fd) < 0) || renameat(dir, temporary, dir, name) < 0 ||
	    (durable && fsync(dir) < 0))
		return error_errno(err, "writing %s", name);
	return 0;
}
