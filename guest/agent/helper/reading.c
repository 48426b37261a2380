/* The verbs that only look. */
#include <fcntl.h>
#include <fts.h>
#include <sys/statfs.h>

#include "base/io.h"
#include "base/process.h"
#include "helper.h"

#define CPU_SAMPLE_US 100000

void verb_stat(const struct frame *request)
{
	entry_give(path_of(request, "path"));
}

/* Without blocking, in case it is a FIFO. */
static int open_regular(const char *path)
{
	struct stat file;
	int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

	if (fd < 0 || fstat(fd, &file) < 0)
		refuse_errno("cannot read %s", path);
	if (!S_ISREG(file.st_mode))
		refuse(EISDIR, "cannot read %s: it is %s", path,
		       S_ISDIR(file.st_mode) ? "a directory" : "not a regular file");
	return fd;
}

static void give_content(int fd, const char *path)
{
	static char bytes[HELPER_CHUNK];

	for (ssize_t size; (size = read(fd, bytes, sizeof(bytes))) != 0;) {
		if (size < 0)
			refuse_errno("cannot read %s", path);
		give(HELPER_DATA, bytes, (size_t)size);
	}
	close(fd);
}

void verb_read(const struct frame *request)
{
	const char *path = path_of(request, "path");
	int fd = open_regular(path);

	give(HELPER_READY, NULL, 0);
	give_content(fd, path);
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
	return strcmp((*a)->fts_name, (*b)->fts_name);
}

/* A listing passes over what has gone, and what it cannot enter. A copy must have everything. */
void verb_list(const struct frame *request)
{
	char *top = path_of(request, "path");
	uint64_t depth = number_of(request, "depth");
	bool has_content = request_flag(request, "content");
	auto_fd int dir = open(top, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	FTS *walk = dir < 0 ? NULL
			    : fts_open((char *[]){ top, NULL },
				       FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, by_name);
	if (!walk)
		refuse_errno("cannot list %s", top);

	give(HELPER_READY, NULL, 0);
	for (FTSENT *each; (each = fts_read(walk));) {
		struct frame fields = { 0 };
		if (each->fts_errno && has_content)
			refuse(each->fts_errno, "cannot read %s: %s", each->fts_path,
			       strerror(each->fts_errno));
		if (each->fts_level == 0 || each->fts_info == FTS_DP || each->fts_errno ||
		    !entry_add_fields(&fields, each->fts_path))
			continue;
		frame_add(&fields, "name", "%s", each->fts_path + strlen(top) + !!top[1]);
		give_fields(HELPER_ENTRY, &fields);
		if (has_content && each->fts_info == FTS_F)
			give_content(open_regular(each->fts_path), each->fts_path);
		if ((uint64_t)each->fts_level == depth)
			fts_set(walk, each, FTS_SKIP);
	}
}

/* Gives the CPUs' time so far, and the part of it that was idle. */
static void read_cpu(uint64_t *total, uint64_t *idle)
{
	char text[256] = "cpu", *next = text + strlen("cpu");
	auto_fd int fd = open("/proc/stat", O_RDONLY | O_CLOEXEC);

	pread_text(fd, text, sizeof(text));
	*total = *idle = 0;
	for (int column = 0; column < 8; column++) {
		uint64_t ticks = strtoull(next, &next, 10);
		*total += ticks;
		*idle += column == 3 || column == 4 ? ticks : 0;
	}
}

static uintmax_t memory(const char *key)
{
	return proc_sum_kib("/proc/meminfo", (const char *const[]){ key, NULL });
}

void verb_usage(const struct frame *request)
{
	(void)request;
	struct frame fields = { 0 };
	struct statfs disk = { 0 };
	uint64_t total[2], idle[2];

	read_cpu(&total[0], &idle[0]);
	usleep(CPU_SAMPLE_US);
	read_cpu(&total[1], &idle[1]);
	statfs("/", &disk);

	uintmax_t ticks = total[1] - total[0], busy = ticks - MIN(ticks, idle[1] - idle[0]);
	frame_add(&fields, "cpu_permille", "%ju", ticks ? 1000 * busy / ticks : 0);
	frame_add(&fields, "memory_total", "%ju", memory("MemTotal:"));
	frame_add(&fields, "memory_used", "%ju", memory("MemTotal:") - memory("MemAvailable:"));
	frame_add(&fields, "memory_cached", "%ju", memory("Cached:"));
	frame_add(&fields, "disk_total", "%ju",
		  (uintmax_t)(disk.f_blocks * (uint64_t)disk.f_bsize));
	frame_add(&fields, "disk_used", "%ju",
		  (uintmax_t)((disk.f_blocks - disk.f_bfree) * (uint64_t)disk.f_bsize));
	give_fields(HELPER_USAGE, &fields);
}
