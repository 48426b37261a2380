/*
 * vmfork-folder: all that touches the files of a shared folder, in a confined process.
 *
 *     vmfork-folder serve INDEX ro|rw|alone ENTRY UID GID GROUP...
 *     vmfork-folder copy STORE-DEVICE STORE-INODE ENTRY UID GID GROUP...
 *
 * Descriptor 3 is the folder, and ENTRY the one file in it that is shared, or empty. `serve` has
 * the guest's connection as 4 and the progress file as 5; it goes into the background, and ends
 * with the connection. `copy` has the target as 5. It brings that up to date for each message on 4,
 * and answers with a struct error, whose code is 0 on success.
 */
#include <signal.h>

#include "base/io.h"
#include "base/util.h"
#include "folder/confine.h"
#include "folder/mirror.h"
#include "folder/notices.h"
#include "folder/owner.h"
#include "folder/progress.h"
#include "folder/server.h"

enum {
	FOLDER_FD = 3,
	SOCKET_FD,
	FILE_FD
};
enum {
	MODE = 1,
	FIRST,
	SECOND,
	ENTRY,
	UID,
	GID,
	GROUPS
};

static uint64_t number(const char *text)
{
	return strtoull(text, NULL, 10);
}

/* The first process exits once the second has closed *ready, and fails unless that got a byte. */
static int go_to_background(int *ready, struct error *err)
{
	int ends[2];
	pid_t pid = pipe(ends) < 0 ? -1 : fork();
	if (pid < 0)
		return error_errno(err, "going into the background");
	close(ends[pid > 0]);
	if (pid > 0)
		_exit(read_full(ends[0], &(char){ 0 }, 1) < 0);
	*ready = ends[1];
	setsid();
	return 0;
}

static int serve(char **argv, const struct peer *user, struct error *err)
{
	struct server server = { SOCKET_FD, FILE_FD, (unsigned)number(argv[FIRST]),
				 strcmp(argv[SECOND], "ro") == 0 };
	struct flock alive = progress_lock(F_RDLCK, PROGRESS_SERVING(server.index), 1);
	int ready = -1;

	notices_init(SOCKET_FD, strcmp(argv[SECOND], "alone") == 0);
	if (fcntl(FILE_FD, F_OFD_SETLK, &alive) < 0)
		return error_errno(err, "locking the progress file");
	if (go_to_background(&ready, err) < 0 || confine(user, FOLDER_FD, err) < 0)
		return error_result(err);
	(void)write_full(ready, "", 1);
	close(ready);
	server_run(&server);
	return 0;
}

static int copy(char **argv, const struct peer *user, struct error *err)
{
	struct mirror mirror = { FOLDER_FD, FILE_FD, places_entry(), number(argv[FIRST]),
				 number(argv[SECOND]) };
	int confined = confine(user, FILE_FD, err);

	while (read_full(SOCKET_FD, &(char){ 0 }, 1) == 0) {
		if (confined == 0 && mirror_update(&mirror, err) == 0)
			err->code = 0;
		(void)write_full(SOCKET_FD, err, sizeof(*err));
	}
	return 0;
}

int main(int argc, char **argv)
{
	struct error err = { EINVAL, "vmfork-folder: only vmforkd starts this program" };

	if (argc >= GROUPS && argc <= GROUPS + PEER_MAX_GROUPS) {
		struct peer user = { (uid_t)number(argv[UID]), (gid_t)number(argv[GID]) };
		for (char **group = argv + GROUPS; *group; group++)
			user.groups[user.group_count++] = (gid_t)number(*group);

		umask(0);
		(void)signal(SIGPIPE, SIG_IGN);
		owners_init(user.uid, user.gid);
		places_init(FOLDER_FD, argv[ENTRY][0] ? argv[ENTRY] : NULL);
		if ((strcmp(argv[MODE], "serve") == 0 ? serve : copy)(argv, &user, &err) == 0)
			return EXIT_SUCCESS;
	}
	(void)fprintf(stderr, "%s\n", err.message);
	return EXIT_FAILURE;
}
