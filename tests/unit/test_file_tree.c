#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>
#include <ftw.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/util.h"
#include "wire/file_tree.h"
#include "wire/file_tree_wire.h"

#define NOBODY 65534

static char scratch[32];
static struct error sender_err, receiver_err;

/* Each test runs in an empty directory, and not as root, so that permissions count. */
static int enter_scratch(void **state)
{
	(void)state;
	(void)snprintf(scratch, sizeof(scratch), "/tmp/file-tree-XXXXXX");
	if (getuid() == 0 && seteuid(NOBODY) < 0)
		return -1;
	return mkdtemp(scratch) ? chdir(scratch) : -1;
}

static int unlock(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status, (void)walk;
	return type == FTW_D ? chmod(path, 0700) : 0;
}

static int discard(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	(void)status, (void)type, (void)walk;
	return remove(path);
}

static int leave_scratch(void **state)
{
	(void)state;
	if (chdir("/") < 0 || nftw(scratch, unlock, 16, FTW_PHYS) < 0 ||
	    nftw(scratch, discard, 16, FTW_PHYS | FTW_DEPTH) < 0)
		return -1;
	return seteuid(getuid());
}

static void put_bytes(const char *path, const void *bytes, size_t size)
{
	auto_fd int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
	assert_int_equal(write_full(fd, bytes, size), 0);
}

static void put(const char *path, const char *text)
{
	put_bytes(path, text, strlen(text));
}

static void make_dir(const char *path)
{
	assert_int_equal(mkdir(path, 0755), 0);
}

static struct stat status_of(const char *path)
{
	struct stat status;
	assert_int_equal(lstat(path, &status), 0);
	return status;
}

static void expect_bytes(const char *path, const void *bytes, size_t size)
{
	assert_int_equal(status_of(path).st_size, size);
	auto_free char *found = malloc(size + 1);
	auto_fd int fd = open(path, O_RDONLY | O_NOFOLLOW);
	assert_int_equal(read_full(fd, found, size), 0);
	assert_memory_equal(found, bytes, size);
}

static void expect_text(const char *path, const char *text)
{
	expect_bytes(path, text, strlen(text));
}

static void expect_entries(const char *path, int count)
{
	auto_dir DIR *dir = opendir(path);
	int found = 0;
	while (dir && readdir(dir))
		found++;
	assert_int_equal(found - 2, count);
}

struct sender {
	int socket;
	const char *path;
	int result;
};

static void *run_sender(void *argument)
{
	struct sender *sender = argument;
	sender->result = file_tree_send(sender->socket, sender->path, &sender_err);
	close(sender->socket);
	return NULL;
}

/* Both sides must agree on the outcome. */
static int copy_with(const char *source, const char *destination, const char *expected)
{
	int ends[2];
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
	struct sender sender = { ends[0], source };
	pthread_t thread;
	assert_int_equal(pthread_create(&thread, NULL, run_sender, &sender), 0);

	int result = file_tree_receive(ends[1], destination, expected, &receiver_err);
	close(ends[1]);
	assert_int_equal(pthread_join(thread, NULL), 0);
	assert_int_equal(sender.result, result);
	if (result < 0)
		assert_string_equal(sender_err.message, receiver_err.message);
	return result;
}

static int copy(const char *source, const char *destination)
{
	return copy_with(source, destination, source);
}

static void a_file_goes_to_a_new_name_into_a_directory_or_over_a_file(void **state)
{
	(void)state;
	put("a", "new");
	put("old", "something longer");
	make_dir("dir");

	assert_int_equal(copy("a", "b"), 0);
	assert_int_equal(copy("./a", "dir"), 0);
	assert_int_equal(copy("a", "old"), 0);
	expect_text("b", "new");
	expect_text("dir/a", "new");
	expect_text("old", "new");
	expect_entries(".", 4);
}

static void a_directory_goes_to_a_new_name_into_a_directory_or_merges(void **state)
{
	(void)state;
	make_dir("src");
	make_dir("src/empty");
	put("src/a", "a");
	assert_int_equal(chmod("src", 0777), 0);
	make_dir("into");
	assert_int_equal(mkdir("merged", 0700), 0);
	put("merged/kept", "kept");

	assert_int_equal(copy("src", "new/"), 0);
	assert_int_equal(copy("src/.", "dot"), 0);
	assert_int_equal(copy("src/", "into"), 0);
	assert_int_equal(copy("src/.", "merged"), 0);
	expect_text("new/a", "a");
	expect_entries("new/empty", 0);
	expect_text("dot/a", "a");
	expect_text("into/src/a", "a");
	expect_text("merged/a", "a");
	expect_text("merged/kept", "kept");
	assert_int_equal(status_of("merged").st_mode & ALLPERMS, 0700);
}

static void impossible_copies_fail_on_both_sides_and_change_nothing(void **state)
{
	(void)state;
	put("file", "file");
	make_dir("dir");
	make_dir("dir/file");
	assert_int_equal(mkfifo("fifo", 0644), 0);

	assert_int_equal(copy("missing", "x"), -ENOENT);
	assert_non_null(strstr(receiver_err.message, "missing"));
	assert_int_equal(copy("file", "missing/x"), -ENOENT);
	assert_int_equal(copy("file", "missing/"), -ENOTDIR);
	assert_int_equal(copy("file", ""), -EINVAL);
	assert_int_equal(copy("dir", "file"), -ENOTDIR);
	assert_int_equal(copy("file", "dir"), -EISDIR);
	assert_int_equal(copy("fifo", "x"), -EINVAL);
	assert_int_equal(copy("file", "fifo"), -EINVAL);
	expect_text("file", "file");
	expect_entries(".", 3);
}

static void modes_times_links_and_odd_names_are_kept(void **state)
{
	(void)state;
	const struct timespec times[] = { { 1, 0 }, { 1234567890, 5000 } };
	const char *paths[] = { "src/\n\xff -x", "src/link", "src" };
	make_dir("src");
	put(paths[0], "");
	assert_int_equal(chmod(paths[0], 06757), 0);
	assert_int_equal(symlink("../nowhere", "src/link"), 0);
	assert_int_equal(mkfifo("src/fifo", 0644), 0);
	for (size_t i = 0; i < ARRAY_SIZE(paths); i++)
		assert_int_equal(utimensat(AT_FDCWD, paths[i], times, AT_SYMLINK_NOFOLLOW), 0);
	assert_int_equal(chmod("src", 0555), 0);
	make_dir("out");

	/* The second time, the read-only directory is already there. */
	assert_int_equal(copy("src", "out"), 0);
	assert_int_equal(copy("src", "out"), 0);

	assert_int_equal(chdir("out"), 0);
	expect_entries("src", 2);
	assert_int_equal(status_of("src").st_mode, S_IFDIR | 0555);
	assert_int_equal(status_of(paths[0]).st_mode, S_IFREG | 0757);
	char target[32] = "";
	assert_true(readlink("src/link", target, sizeof(target) - 1) > 0);
	assert_string_equal(target, "../nowhere");
	for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
		assert_int_equal(status_of(paths[i]).st_mtim.tv_sec, times[1].tv_sec);
		assert_int_equal(status_of(paths[i]).st_mtim.tv_nsec, times[1].tv_nsec);
	}
}

static void a_large_file_with_runs_of_zeros_arrives_whole(void **state)
{
	(void)state;
	size_t size = 3 * MIB + 1;
	auto_free unsigned char *bytes = calloc(1, size);
	for (size_t i = MIB; i < 2 * MIB; i++)
		bytes[i] = i % 251;
	put_bytes("big", bytes, size);

	assert_int_equal(copy("big", "copy"), 0);
	expect_bytes("copy", bytes, size);
}

static void a_write_that_fails_midway_stops_the_sender_and_keeps_the_old_file(void **state)
{
	(void)state;
	auto_free char *bytes = malloc(8 * MIB);
	memset(bytes, 'x', 8 * MIB);
	put_bytes("big", bytes, 8 * MIB);
	put("old", "old");

	struct rlimit saved;
	assert_int_equal(getrlimit(RLIMIT_FSIZE, &saved), 0);
	assert_true(signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
	assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ MIB, saved.rlim_max }), 0);
	int result = copy("big", "old");
	assert_int_equal(setrlimit(RLIMIT_FSIZE, &saved), 0);

	assert_int_equal(result, -EFBIG);
	expect_text("old", "old");
	expect_entries(".", 2);
}

static void existing_links_are_not_written_through(void **state)
{
	(void)state;
	put("canary", "canary");
	make_dir("src");
	put("src/soft", "new");
	put("src/hard", "new");
	make_dir("out");
	assert_int_equal(symlink("../canary", "out/soft"), 0);
	assert_int_equal(link("canary", "out/hard"), 0);

	assert_int_equal(copy("src/soft", "out/soft"), -ELOOP);
	assert_int_equal(copy("src/.", "out"), 0);
	expect_text("out/soft", "new");
	expect_text("out/hard", "new");
	expect_text("canary", "canary");
}

static void a_trusted_sender_names_the_entry_and_may_write_to_a_link(void **state)
{
	(void)state;
	put("a", "new");
	put("target", "old");
	make_dir("dir");
	assert_int_equal(symlink("target", "link"), 0);
	assert_int_equal(symlink("dir", "dir-link"), 0);

	assert_int_equal(copy_with("a", "link", NULL), 0);
	assert_int_equal(copy_with("a", "dir-link", NULL), 0);
	expect_text("target", "new");
	expect_text("dir/a", "new");
}

static void a_tree_may_be_as_deep_as_the_limit_and_no_deeper(void **state)
{
	(void)state;
	char path[2 * FILE_TREE_MAX_DEPTH + 2] = "";
	char *end = path;
	for (int i = 0; i < FILE_TREE_MAX_DEPTH; i++) {
		end = stpcpy(end, "d/");
		make_dir(path);
	}
	assert_int_equal(copy("d", "fits"), 0);

	stpcpy(end, "d");
	make_dir(path);
	assert_int_equal(copy("d", "too-deep"), -ELOOP);
}

/* A scripted sender, whose frames wait in the socket until receive_script(). */
static int script[2];

static void begin_script(void)
{
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, script), 0);
}

static void say(uint32_t type, const void *payload, size_t size)
{
	assert_int_equal(frame_send(script[0], type, payload, size, &sender_err), 0);
}

static void say_entry(uint32_t type, const char *name, const char *target)
{
	struct {
		struct file_tree_attributes attributes;
		char text[1024];
	} entry = { .attributes.mode = 0755 };
	char *end = stpcpy(entry.text, name);
	if (target)
		end = stpcpy(end + 1, target);
	say(type, &entry, (size_t)(end - (char *)&entry));
}

static void say_file(const char *name)
{
	say_entry(FILE_TREE_FILE, name, NULL);
	say(FILE_TREE_DATA, "evil", 4);
	say(FILE_TREE_DATA, NULL, 0);
}

static int receive_script(const char *destination, const char *source)
{
	close(script[0]);
	int result = file_tree_receive(script[1], destination, source, &receiver_err);
	close(script[1]);
	return result;
}

static void names_that_are_not_one_component_are_refused(void **state)
{
	(void)state;
	char long_name[NAME_MAX + 2] = "";
	memset(long_name, 'x', NAME_MAX + 1);
	const char *names[] = { "..", ".", "", "../escaped", "a/b", "/", long_name };
	const uint32_t types[] = { FILE_TREE_FILE, FILE_TREE_ENTER, FILE_TREE_LINK };
	make_dir("out");

	for (size_t i = 0; i < ARRAY_SIZE(names) * ARRAY_SIZE(types); i++) {
		uint32_t type = types[i % ARRAY_SIZE(types)];
		begin_script();
		say_entry(FILE_TREE_ENTER, ".", NULL);
		say_entry(type, names[i / ARRAY_SIZE(types)], type == FILE_TREE_LINK ? "t" : NULL);
		assert_int_equal(receive_script("out", "/src/."), -EPROTO);
	}
	expect_entries(".", 1);
	expect_entries("out", 0);
}

static void a_sender_cannot_choose_the_top_name_merge_or_add_a_second_entry(void **state)
{
	(void)state;
	begin_script();
	say_file(".profile");
	assert_int_equal(receive_script(".", "/asked"), -EPROTO);

	begin_script();
	say_entry(FILE_TREE_ENTER, ".", NULL);
	say_file(".profile");
	assert_int_equal(receive_script(".", "/asked"), -EPROTO);

	begin_script();
	say_file("asked");
	say_file(".profile");
	assert_int_equal(receive_script(".", "/asked"), -EPROTO);
	expect_text("asked", "evil");
	expect_entries(".", 1);
}

static void a_link_from_the_sender_is_not_written_through(void **state)
{
	(void)state;
	make_dir("outside");
	put("canary", "canary");

	begin_script();
	say_entry(FILE_TREE_ENTER, "src", NULL);
	say_entry(FILE_TREE_LINK, "file", "../canary");
	say_file("file");
	say_entry(FILE_TREE_LINK, "dir", "../outside");
	say_entry(FILE_TREE_ENTER, "dir", NULL);
	say_file("planted");
	assert_int_equal(receive_script("out", "src"), -ENOTDIR);
	expect_text("out/file", "evil");
	expect_text("canary", "canary");
	expect_entries("outside", 0);
}

static void endless_nesting_is_refused(void **state)
{
	(void)state;
	struct __attribute__((packed)) {
		struct agent_frame_header header;
		struct file_tree_attributes attributes;
		char name;
	} frames[FILE_TREE_MAX_DEPTH + 1] = { 0 };
	for (size_t i = 0; i < ARRAY_SIZE(frames); i++) {
		frames[i].header.type = FILE_TREE_ENTER;
		frames[i].header.size = sizeof(frames[i]) - sizeof(frames[i].header);
		frames[i].name = 'd';
	}

	begin_script();
	assert_int_equal(write_full(script[0], frames, sizeof(frames)), 0);
	assert_int_equal(receive_script("out", "d"), -EPROTO);
}

static void a_file_that_is_cut_short_replaces_nothing(void **state)
{
	(void)state;
	const uint32_t success = 0;
	put("a", "old");

	for (int claims_success = 0; claims_success < 2; claims_success++) {
		begin_script();
		say_entry(FILE_TREE_FILE, "a", NULL);
		say(FILE_TREE_DATA, "new", 3);
		if (claims_success)
			say(FILE_TREE_RESULT, &success, sizeof(success));
		assert_int_equal(receive_script(".", "a"), claims_success ? -EPROTO : -ECONNRESET);
		expect_text("a", "old");
		expect_entries(".", 1);
	}
}

static void an_interrupted_copy_removes_only_what_it_created(void **state)
{
	(void)state;
	make_dir("tree");
	make_dir("tree/old");
	put("tree/old/replaced", "old");
	put("tree/untouched", "old");

	begin_script();
	say_entry(FILE_TREE_ENTER, "tree", NULL);
	say_entry(FILE_TREE_ENTER, "old", NULL);
	say_file("replaced");
	say_file("added");
	say(FILE_TREE_LEAVE, NULL, 0);
	say_entry(FILE_TREE_LINK, "link", "untouched");
	say_entry(FILE_TREE_ENTER, "finished", NULL);
	say_file("untouched");
	say(FILE_TREE_LEAVE, NULL, 0);
	say_entry(FILE_TREE_ENTER, "unfinished", NULL);
	say_entry(FILE_TREE_FILE, "half", NULL);
	assert_int_equal(receive_script(".", "tree"), -ECONNRESET);

	expect_entries("tree", 2);
	expect_text("tree/untouched", "old");
	expect_entries("tree/old", 1);
	expect_text("tree/old/replaced", "evil");
}

static void a_peers_message_cannot_control_the_terminal(void **state)
{
	(void)state;
	const char result[] = "\xff\xff\xff\xff"
			      "a\033[2J\xc2\x9b\n";
	begin_script();
	say(FILE_TREE_RESULT, result, strlen(result));
	assert_int_equal(receive_script(".", "a"), -EIO);
	assert_string_equal(receiver_err.message, "a?[2J???");
}

static void a_peers_failure_without_a_message_gets_one(void **state)
{
	(void)state;
	begin_script();
	say(FILE_TREE_RESULT, &(uint32_t){ EIO }, sizeof(uint32_t));
	assert_int_equal(receive_script(".", "a"), -EPROTO);
	assert_non_null(strstr(receiver_err.message, "a failure with no cause"));
}

static void a_vanished_receiver_is_an_error_and_no_signal(void **state)
{
	(void)state;
	put("a", "a");
	begin_script();
	close(script[1]);
	assert_int_equal(file_tree_send(script[0], "a", &sender_err), -ECONNRESET);
	close(script[0]);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, enter_scratch, leave_scratch)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_file_goes_to_a_new_name_into_a_directory_or_over_a_file),
		TEST(a_directory_goes_to_a_new_name_into_a_directory_or_merges),
		TEST(impossible_copies_fail_on_both_sides_and_change_nothing),
		TEST(modes_times_links_and_odd_names_are_kept),
		TEST(a_large_file_with_runs_of_zeros_arrives_whole),
		TEST(a_write_that_fails_midway_stops_the_sender_and_keeps_the_old_file),
		TEST(existing_links_are_not_written_through),
		TEST(a_trusted_sender_names_the_entry_and_may_write_to_a_link),
		TEST(a_tree_may_be_as_deep_as_the_limit_and_no_deeper),
		TEST(names_that_are_not_one_component_are_refused),
		TEST(a_sender_cannot_choose_the_top_name_merge_or_add_a_second_entry),
		TEST(a_link_from_the_sender_is_not_written_through),
		TEST(endless_nesting_is_refused),
		TEST(a_file_that_is_cut_short_replaces_nothing),
		TEST(an_interrupted_copy_removes_only_what_it_created),
		TEST(a_peers_message_cannot_control_the_terminal),
		TEST(a_peers_failure_without_a_message_gets_one),
		TEST(a_vanished_receiver_is_an_error_and_no_signal),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
