#include "hostname.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/util.h"
#include "buffer.h"
#include "log.h"
#include "support.h"

#define MARK "# set by vmfork"
#define MAX_FILE_SIZE (64 * MIB)

/* The lines that the host has asked for. */
static struct buffer extra_hosts;

static void append(struct buffer *buffer, const char *text)
{
	buffer_append(buffer, text, strlen(text));
}

void hostname_add_hosts(const struct frame *request)
{
	for (const char *line = NULL; (line = frame_next(request, "host", line));) {
		append(&extra_hosts, line);
		append(&extra_hosts, "\t" MARK "\n");
	}
}

/* Whether a line of /etc/hosts gives an address to "localhost". */
static bool names_localhost(const char *line)
{
	const char *blanks = " \t\r";

	for (line += strspn(line, blanks); !strchr("#\n", *line); line += strspn(line, blanks)) {
		size_t length = strcspn(line, " \t\r\n#");
		if (length == strlen("localhost") && strncasecmp(line, "localhost", length) == 0)
			return true;
		line += length;
	}
	return false;
}

/* The user's lines, then the agent's. */
static void compose_hosts(struct buffer *text, const char *old, const char *name)
{
	bool have_localhost = false;

	for (const char *line = old; *line;) {
		size_t length = strcspn(line, "\n");
		if (!memmem(line, length, MARK, strlen(MARK))) {
			have_localhost = have_localhost || names_localhost(line);
			buffer_append(text, line, length);
			append(text, "\n");
		}
		line += length + (line[length] == '\n');
	}

	if (!have_localhost)
		append(text, "127.0.0.1\tlocalhost\n::1\tlocalhost\n");
	if (extra_hosts.size)
		buffer_append(text, buffer_bytes(&extra_hosts), extra_hosts.size);
	append(text, "127.0.1.1\t");
	append(text, name);
	append(text, "\t" MARK "\n");
}

static void compose_hostname(struct buffer *text, const char *old, const char *name)
{
	(void)old;
	append(text, name);
	append(text, "\n");
}

/*
 * Writes in place, from the first difference on. That stays in the page cache, whereas ext4 starts
 * disk I/O for a file that is emptied or renamed over another, and a fork would wait for it.
 */
static int update_file(const char *path, int flags, const char *name,
		       void (*compose)(struct buffer *text, const char *old, const char *name))
{
	/* One that the user has mounted is theirs, and may be the host's. */
	struct stat file, root;
	if (stat(path, &file) == 0 && stat("/", &root) == 0 && file.st_dev != root.st_dev)
		return 0;

	auto_fd int fd = open(path, flags | O_RDWR | O_NONBLOCK | O_NOATIME | O_CLOEXEC, 0644);
	if (fd < 0 || fstat(fd, &file) < 0)
		return -1;
	if (!S_ISREG(file.st_mode) || (uint64_t)file.st_size > MAX_FILE_SIZE) {
		errno = S_ISREG(file.st_mode) ? EFBIG : EINVAL;
		return -1;
	}

	size_t old_size = (size_t)file.st_size;
	auto_free char *old = allocate(old_size + 1);
	if (read_full(fd, old, old_size) < 0)
		return -1;
	__attribute__((cleanup(buffer_free))) struct buffer text = { 0 };
	compose(&text, old, name);

	size_t same = 0;
	while (same < text.size && old[same] == buffer_bytes(&text)[same])
		same++;
	if (pwrite_full(fd, buffer_bytes(&text) + same, text.size - same, same) < 0)
		return -1;
	return text.size < old_size ? ftruncate(fd, (off_t)text.size) : 0;
}

int hostname_set(const char *name, struct error *err)
{
	if (sethostname(name, strlen(name)) < 0)
		return error_errno(err, "cannot set the hostname to \"%s\"", name);

	if (update_file("/etc/hosts", O_CREAT, name, compose_hosts) < 0)
		log_line("cannot update /etc/hosts: %s", strerror(errno));
	/* Only if it exists: an init system would set the hostname from it. */
	if (update_file("/etc/hostname", 0, name, compose_hostname) < 0 && errno != ENOENT)
		log_line("cannot update /etc/hostname: %s", strerror(errno));
	return 0;
}
