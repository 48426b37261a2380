/* Scoped clean-up, sizes and clocks: the small things that every module uses. */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define DIV_ROUND_UP(n, d) (((n) + (d) - 1) / (d))

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)

/* Closes *fd unless it is negative, and leaves errno alone. */
static inline void close_fd(int *fd)
{
	int saved = errno;
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
	errno = saved;
}

static inline void free_ptr(void *ptr)
{
	free(*(void **)ptr);
}

static inline void close_dir(DIR **dir)
{
	if (*dir)
		closedir(*dir);
}

static inline void close_file(FILE **file)
{
	if (*file)
		(void)fclose(*file);
}

#define auto_fd __attribute__((cleanup(close_fd)))
#define auto_free __attribute__((cleanup(free_ptr)))
#define auto_dir __attribute__((cleanup(close_dir)))
#define auto_file __attribute__((cleanup(close_file)))

/* Moves ownership out of a scoped variable. */
static inline int take_fd(int *fd)
{
	int taken = *fd;
	*fd = -1;
	return taken;
}

#define take_ptr(variable)                                                                         \
	({                                                                                         \
		__auto_type taken_ = (variable);                                                   \
		(variable) = NULL;                                                                 \
		taken_;                                                                            \
	})

#define copy_text(array, text) ((void)snprintf(array, sizeof(array), "%s", text))

static inline bool starts_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline bool is_all_zero(const char *bytes, size_t size)
{
	return size == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static inline uint64_t clock_ns(clockid_t clock)
{
	struct timespec now;
	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

static inline uint64_t now_ns(void)
{
	return clock_ns(CLOCK_MONOTONIC);
}

/* A path that reaches an open descriptor, for the calls and programs that only take paths. */
struct fd_path {
	char text[64];
};

/* With a `name`, the path is that of an entry in the directory `fd`. */
static inline struct fd_path fd_path(int fd, const char *name)
{
	struct fd_path path;
	(void)snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d%s%s", fd, name ? "/" : "",
		       name ? name : "");
	return path;
}
