#include "support.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <termios.h>

#include "base/io.h"
#include "base/util.h"

void die(const char *message)
{
	dprintf(STDERR_FILENO, "vmfork-agent: %s: %s\n", message, strerror(errno));
	tcdrain(STDERR_FILENO);
	_exit(1);
}

void set_urgent(bool is_urgent)
{
	(void)sched_setscheduler(0, SCHED_OTHER | (is_urgent ? SCHED_RESET_ON_FORK : 0),
				 &(struct sched_param){ 0 });
	(void)setpriority(PRIO_PROCESS, 0, is_urgent ? PRIO_MIN : 0);
}

void *allocate(size_t size)
{
	return memset(reallocate(NULL, size), 0, size);
}

void *reallocate(void *memory, size_t size)
{
	void *resized = realloc(memory, size);
	if (!resized)
		die("allocating memory");
	return resized;
}

int write_setting(int dir, const char *path, const char *text)
{
	auto_fd int fd = openat(dir, path, O_WRONLY | O_CLOEXEC);
	return fd < 0 ? -1 : write_full(fd, text, strlen(text));
}

int ensure_directory(const char *path, unsigned int mode)
{
	if (mkdir(path, mode) == 0)
		return chmod(path, mode);
	return errno == EEXIST ? 0 : -1;
}

int ensure_directories(const char *path)
{
	auto_free char *partial = memcpy(allocate(strlen(path) + 1), path, strlen(path));

	for (char *slash = partial; *slash && (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		if (ensure_directory(partial, 0755) < 0)
			return -1;
		*slash = '/';
	}
	return ensure_directory(path, 0755);
}

int ensure_mount_point(const char *path, bool is_directory)
{
	if (is_directory)
		return ensure_directories(path);
	if (access(path, F_OK) == 0)
		return 0;

	auto_free char *parent = strndup(path, (size_t)(strrchr(path, '/') - path) + 1);
	return !parent || ensure_directories(parent) < 0 ? -1 : mknod(path, S_IFREG | 0644, 0);
}

struct mount_path mount_path(const char *kind, uint64_t number)
{
	struct mount_path path;
	(void)snprintf(path.text, sizeof(path.text), MOUNTS_DIR "/%s-%ju", kind, (uintmax_t)number);
	return path;
}

bool parse_number(const char *text, uint64_t max, uint64_t *value)
{
	if (text[0] == '\0' || text[strspn(text, "0123456789")] != '\0')
		return false;

	errno = 0;
	uint64_t number = strtoull(text, NULL, 10);
	if (errno || number > max)
		return false;
	*value = number;
	return true;
}

const char *request_text(const struct frame *request, const char *key)
{
	const char *text = frame_next(request, key, NULL);
	return text ? text : "";
}

bool request_flag(const struct frame *request, const char *key)
{
	return strcmp(request_text(request, key), "1") == 0;
}

int request_number(const struct frame *request, const char *key, uint64_t *value, struct error *err)
{
	const char *text = frame_next(request, key, NULL);
	if (text && !parse_number(text, UINT64_MAX, value))
		return error_set(err, EINVAL, "the request's %s is \"%s\", which is not a number",
				 key, text);
	return 0;
}

int request_window(const struct frame *request, struct winsize *size, struct error *err)
{
	uint64_t rows = 0;
	uint64_t columns = 0;
	if (request_number(request, "rows", &rows, err) < 0 ||
	    request_number(request, "cols", &columns, err) < 0)
		return error_result(err);
	*size = (struct winsize){ MIN(rows, UINT16_MAX), MIN(columns, UINT16_MAX) };
	return 0;
}
