/* A guest's requests to the server of a shared folder, which is not confined here. */
#include <dirent.h>
#include <fcntl.h>

#include "folder/notices.h"
#include "folder/owner.h"
#include "folder/server.h"
#include "fuzz.h"

#define MAX_REQUESTS 24
#define NODES 4

static const char *const paths[] = {
	"",	   ".",	 "..",	       "a",	     "b", "a/b", "a/..",
	"a/../..", "up", "up/outside", "../outside", "/", "a/",	 "up/",
};

static struct input take_path(struct input *input)
{
	size_t index = take_number(input, 1) % (ARRAY_SIZE(paths) + 1);
	return index == ARRAY_SIZE(paths)
		       ? take_piece(input)
		       : (struct input){ (const uint8_t *)paths[index], strlen(paths[index]) };
}

static void add_request(int socket, struct input *input, uint64_t serial)
{
	static const uint32_t types[] = { S_IFREG, S_IFDIR, S_IFLNK,  S_IFIFO,
					  S_IFCHR, S_IFBLK, S_IFSOCK, 0 };
	uint32_t op = take_number(input, 1) % 18;
	struct folder_request head = { op < 12 ? op : op - 12 + FOLDER_CREATE, .serial = serial };

	head.node = take_number(input, 1) % NODES;
	head.offset = take_number(input, 2);
	head.length = take_number(input, 2);
	head.flags = take_number(input, 1);
	head.mode = types[take_number(input, 1) % ARRAY_SIZE(types)];
	head.mode |= take_number(input, 2) & ALLPERMS;
	head.uid = take_number(input, 1) - 1;
	head.gid = take_number(input, 1) - 1;
	struct input path = take_path(input), data = take_path(input);
	head.size = path.size + 1 + data.size;
	require(write_full(socket, &head, sizeof(head)) == 0 &&
		write_full(socket, path.data, path.size) == 0 && write_full(socket, "", 1) == 0 &&
		write_full(socket, data.data, data.size) == 0);
}

/* Without root, a directory of any mode must be opened up first. */
static void check_and_remove(int parent, const char *name) /* NOLINT(misc-no-recursion) */
{
	struct stat status;

	require(fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0);
	require(!S_ISCHR(status.st_mode) && !S_ISBLK(status.st_mode));
	require(!S_ISREG(status.st_mode) || !(status.st_mode & (S_ISUID | S_ISGID)));
	if (S_ISDIR(status.st_mode)) {
		require(fchmodat(parent, name, 0700, 0) == 0);
		DIR *dir = fdopendir(openat(parent, name, O_RDONLY | O_CLOEXEC));
		require(dir);
		for (const struct dirent *entry; (entry = readdir(dir));)
			if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
				check_and_remove(dirfd(dir), entry->d_name);
		closedir(dir);
	}
	require(unlinkat(parent, name, S_ISDIR(status.st_mode) ? AT_REMOVEDIR : 0) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	struct stat outer, outside, after;
	int pair[2];

	require(chdir(scratch_path()) == 0 && mkdir("top", 0755) == 0 &&
		symlink("..", "top/up") == 0);
	auto_fd int neighbour = open("outside", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	auto_fd int top = open("top", O_RDONLY | O_CLOEXEC), progress = file_holding("", 0);
	require(stat(".", &outer) == 0 && fstat(neighbour, &outside) == 0);

	/* Nothing reads the replies, so sending them fails. */
	require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) == 0);
	for (uint64_t serial = 1; serial <= MAX_REQUESTS && input.size; serial++)
		add_request(pair[1], &input, serial);
	close(pair[1]);
	owners_init(geteuid(), getegid());
	places_init(top, NULL);
	notices_init(pair[0], true);
	server_run(&(struct server){ pair[0], progress });
	close(pair[0]);
	for (uint64_t node = 0; node < NODES; node++)
		handle_close(node);

	require(fstat(neighbour, &after) == 0 && memcmp(&after, &outside, sizeof(after)) == 0);
	require(chdir(scratch_path()) == 0 && stat(".", &after) == 0);
	require(memcmp(&after.st_ctim, &outer.st_ctim, sizeof(after.st_ctim)) == 0);
	check_and_remove(AT_FDCWD, "top");
	return 0;
}
