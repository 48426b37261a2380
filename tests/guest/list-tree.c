/*
 * list-tree DIR: prints a line for all that is below DIR on its file system, with tabs between the
 * path, mode, owner, group, links, modification time, content and extended attributes. The content
 * is a file's size and CRC-32, a link's target, or a device's number.
 */
#include <err.h>
#include <ftw.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

static uint32_t crc_table[256];
static unsigned char buffer[1 << 16];

static void make_crc_table(void)
{
	for (uint32_t i = 0; i < 256; i++) {
		crc_table[i] = i;
		for (int bit = 0; bit < 8; bit++)
			crc_table[i] = crc_table[i] >> 1 ^ (crc_table[i] & 1 ? 0xedb88320 : 0);
	}
}

static void print_file(const char *path, const struct stat *status)
{
	uint32_t crc = ~0U;
	FILE *file = fopen(path, "re");
	if (!file)
		err(EXIT_FAILURE, "%s", path);
	for (size_t size; (size = fread(buffer, 1, sizeof(buffer), file)) > 0;)
		for (size_t i = 0; i < size; i++)
			crc = crc >> 8 ^ crc_table[(crc ^ buffer[i]) & 0xff];
	fclose(file);
	printf("%jd:%08x", (intmax_t)status->st_size, ~crc);
}

static void print_xattrs(const char *path)
{
	static char names[XATTR_LIST_MAX];
	ssize_t length = llistxattr(path, names, sizeof(names));

	for (const char *name = names; name < names + length; name += strlen(name) + 1) {
		ssize_t size = lgetxattr(path, name, buffer, sizeof(buffer));
		printf("\t%s=", name);
		for (ssize_t i = 0; i < size; i++)
			printf("%02x", buffer[i]);
	}
}

static int print_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	if (walk->level == 0)
		return 0;
	printf("%s\t%o\t%u\t%u\t%ju\t%jd\t", path + strlen("./"), status->st_mode, status->st_uid,
	       status->st_gid, (uintmax_t)(type == FTW_D ? 1 : status->st_nlink),
	       (intmax_t)status->st_mtime);

	if (S_ISREG(status->st_mode))
		print_file(path, status);
	else if (type == FTW_SL)
		printf("%.*s", (int)readlink(path, (char *)buffer, sizeof(buffer)), buffer);
	else if (S_ISCHR(status->st_mode) || S_ISBLK(status->st_mode))
		printf("%u:%u", major(status->st_rdev), minor(status->st_rdev));
	print_xattrs(path);
	putchar('\n');
	return 0;
}

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(EXIT_FAILURE, "usage: list-tree DIR");
	make_crc_table();
	if (chdir(argv[1]) < 0 || nftw(".", print_entry, 64, FTW_PHYS | FTW_MOUNT) < 0)
		err(EXIT_FAILURE, "%s", argv[1]);
	return EXIT_SUCCESS;
}
