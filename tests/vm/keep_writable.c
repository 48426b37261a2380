/*
 * Linked into a VMM, this keeps write access to a file that the VMM was handed and closes. It
 * does so for a path that matches KEEP_PATTERN, by a "descriptor" or a "mapping" as KEEP_AS says,
 * while the FIFO KEEP_UNTIL exists, and until someone opens that.
 */
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static int descriptor = -1;
static void *mapping;

static const char *setting(const char *name)
{
	const char *value = getenv(name);
	return value ? value : "";
}

static void *release_when_told(void *unused)
{
	syscall(SYS_close, open(setting("KEEP_UNTIL"), O_RDONLY));
	if (mapping)
		munmap(mapping, 1);
	else
		syscall(SYS_close, descriptor);
	return unused;
}

static bool is_wanted(int fd)
{
	char link[32], path[PATH_MAX] = "";

	(void)snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	return (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDWR &&
	       readlink(link, path, sizeof(path) - 1) > 0 &&
	       fnmatch(setting("KEEP_PATTERN"), path, 0) == 0 &&
	       access(setting("KEEP_UNTIL"), F_OK) == 0;
}

int close(int fd)
{
	pthread_t thread;

	if (descriptor < 0 && !mapping && is_wanted(fd)) {
		if (strcmp(setting("KEEP_AS"), "mapping") == 0)
			mapping = mmap(NULL, 1, PROT_WRITE, MAP_SHARED, fd, 0);
		else
			descriptor = dup(fd);
		pthread_create(&thread, NULL, release_when_told, NULL);
	}
	return (int)syscall(SYS_close, fd);
}
