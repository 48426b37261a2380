/*
 * fsync-load REPORT FILE: replaces FILE over and over as a careful program would, by write, fsync
 * and rename. Each time it then drops the file from the page cache, and checks what the disk holds.
 */
#include "load.h"

#include <limits.h>

#define BLOCKS 8

static uint64_t contents[BLOCKS][BLOCK_WORDS];
static struct report *report;

static void replace_file(const char *path, const char *temporary, uint64_t generation)
{
	for (int block = 0; block < BLOCKS; block++)
		block_fill(contents[block], block, generation);

	int fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL, 0644);
	if (fd < 0 || write(fd, contents, sizeof(contents)) != sizeof(contents) || fsync(fd) ||
	    close(fd) || rename(temporary, path))
		report_fault(report, "replacing %s: %m", path);
}

static void check_file(const char *path, uint64_t generation)
{
	int fd = open(path, O_RDONLY);
	if (fd < 0 || posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) ||
	    read(fd, contents, sizeof(contents)) != sizeof(contents) || close(fd))
		report_fault(report, "reading %s: %m", path);

	for (int block = 0; block < BLOCKS; block++)
		block_check(report, contents[block], block, generation);
}

int main(int argc, char **argv)
{
	char temporary[PATH_MAX];

	if (argc != 3)
		errx(2, "usage: fsync-load REPORT FILE");
	snprintf(temporary, sizeof(temporary), "%s.new", argv[2]);
	report = report_open(argv[1]);
	report->workers = 1;

	for (uint64_t generation = 1;; generation++) {
		replace_file(argv[2], temporary, generation);
		check_file(argv[2], generation);
		report->rounds[0] = generation;
	}
}
