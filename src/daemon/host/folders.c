#include "daemon/host/folders.h"

#include <linux/openat2.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/tool.h"
#include "daemon/host/host.h"
#include "daemon/host/operation.h"
#include "daemon/host/vmm_client.h"
#include "wire/folder_protocol.h"

/* The guest is paused meanwhile. */
#define HOLD_LIMIT_S 10

struct volume_name volume_name(const char *stack, const char *key)
{
	struct volume_name name = { .is_volume = true };
	(void)snprintf(name.text, sizeof(name.text), "%s@%s", stack, key);
	return name;
}

struct volume_name mount_volume(const struct mount *mount, const char *stack)
{
	struct volume_name name = { 0 };

	if (mount->home == HOME_STORE || (mount->home == HOME_STACK && stack[0]))
		return volume_name(mount->home == HOME_STORE ? "" : stack, mount->key);
	(void)snprintf(name.text, sizeof(name.text), "folder-%s", mount->key);
	return name;
}

struct opening {
	int dir;
	const char *path;
};

/* A guest that has an outer folder could put a link in the way. */
static int open_without_links(void *context)
{
	const struct opening *opening = context;
	struct open_how how = {
		.flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC,
		.resolve = RESOLVE_NO_SYMLINKS | (opening->dir == AT_FDCWD ? 0 : RESOLVE_BENEATH),
	};
	return (int)syscall(SYS_openat2, opening->dir, opening->path, &how, sizeof(how));
}

int folder_open_top(const struct site *site, const struct mount *mount, const char *subpath,
		    struct error *err)
{
	if (mount->home == HOME_HOST) {
		struct peer user = mount_user(mount);
		auto_free char *path =
			strndup(mount->source, strlen(mount->source) - strlen(subpath));
		int fd = peer_do(&user, open_without_links, &(struct opening){ AT_FDCWD, path });
		return fd < 0 ? error_errno(err, "opening the shared folder %s", path) : fd;
	}

	struct volume_name name = mount_volume(mount, site->stack);
	int fd = open_without_links(
		&(struct opening){ name.is_volume ? site->pending : site->dir, name.text });
	if (fd < 0 && name.is_volume)
		fd = open_without_links(&(struct opening){ host.store.volumes, name.text });
	return fd < 0 ? error_errno(err, "opening the folder for %s", mount->path) : fd;
}

static int open_folder(const struct site *site, const struct mount *mount, struct error *err)
{
	auto_fd int top = folder_open_top(site, mount, "", err);
	if (top < 0 || !mount->subpath[0])
		return take_fd(&top);
	int fd = open_without_links(&(struct opening){ top, mount->subpath });
	return fd < 0 ? error_errno(err, "opening the copy of %s", mount->source) : fd;
}

int folder_create(int dir, const char *name, const struct peer *user, struct error *err)
{
	auto_fd int fd = mkdirat(dir, name, 0700) < 0
				 ? -1
				 : open_without_links(&(struct opening){ dir, name });
	if (fd < 0 || fchown(fd, user->uid, user->gid) < 0 || fchmod(fd, 0755) < 0)
		return error_errno(err, "making the folder %s", name);
	return take_fd(&fd);
}

void folder_command(struct folder_command *command, const char *verb, uint64_t first,
		    const char *second_text, uint64_t second, const char *entry,
		    const struct peer *user)
{
	uint64_t numbers[ARRAY_SIZE(command->numbers)] = { first, second, user->uid, user->gid };
	const char **next = command->argv;

	(void)snprintf(command->program, sizeof(command->program), "%s/" PROGRAM_FOLDER,
		       host.program_dir);
	*next++ = command->program;
	*next++ = verb;
	for (size_t i = 0; i < 4 + user->group_count; i++) {
		(void)sprintf(command->numbers[i], "%ju",
			      (uintmax_t)(i < 4 ? numbers[i] : user->groups[i - 4]));
		*next++ = i == 1 && second_text ? second_text : command->numbers[i];
		if (i == 1)
			*next++ = entry;
	}
	*next = NULL;
}

/* No watch is needed, and a user has only so many. */
static bool is_alone(const struct site *site, const struct mount *mount)
{
	size_t users = 0;
	for_each_mount (other, i, site->mounts)
		users += mount_is_folder(&other) && strcmp(other.key, mount->key) == 0;
	return users == 1 && mount->home != HOME_HOST &&
	       !mount_volume(mount, site->stack).is_volume;
}

/* Each server has the file open by itself, since its locks belong to that. */
static int open_progress(int dir, struct error *err)
{
	int fd = openat(dir, FILE_PROGRESS, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	return fd < 0 ? error_errno(err, "opening its " FILE_PROGRESS " file") : fd;
}

static int serve(const struct site *site, size_t index, int progress, int vmm, bool read_only,
		 struct error *err)
{
	struct mount mount = mount_at(site->mounts, index);
	struct peer user = mount_user(&mount);
	struct vmm_call call = { .request = { .op = VMM_CONNECT,
					      .port = FOLDER_FIRST_PORT + (uint32_t)index,
					      .background = true } };
	auto_fd int folder = open_folder(site, &mount, err);
	auto_fd int stream = folder < 0 ? folder : vmm_open_stream(vmm, &call, err);
	if (stream < 0)
		return stream;

	struct folder_command command;
	const char *access = read_only || mount.read_only || mount.overlay ? "ro"
			     : is_alone(site, &mount)			   ? "alone"
									   : "rw";
	folder_command(&command, "serve", index, access, 0, mount.entry, &user);
	struct tool tool = { command.argv, .fds = (int[]){ folder, stream, progress }, 3 };
	return tool_run(NULL, &tool, err) < 0 ? error_wrap(err, "sharing %s", mount.path) : 0;
}

static int serve_all(const struct site *site, int dir, int vmm, bool read_only, bool anew,
		     struct error *err)
{
	for_each_mount (mount, i, site->mounts) {
		if (!mount_is_folder(&mount))
			continue;
		struct flock server = progress_lock(F_WRLCK, PROGRESS_SERVING((unsigned)i), 1);
		auto_fd int progress = open_progress(dir, err);
		if (progress < 0)
			return progress;
		if ((anew ||
		     (fcntl(progress, F_OFD_GETLK, &server) == 0 && server.l_type == F_UNLCK)) &&
		    serve(site, i, progress, vmm, read_only, err) < 0)
			return error_result(err);
	}
	return 0;
}

int folders_serve(const struct site *site, int dir, int vmm, bool read_only, struct error *err)
{
	return serve_all(site, dir, vmm, read_only, false, err);
}

int folders_serve_anew(const struct site *site, int dir, int vmm, bool read_only, struct error *err)
{
	return serve_all(site, dir, vmm, read_only, true, err);
}

/* A wait for the lock could be neither limited nor cancelled. */
int folders_hold(int dir, struct error *err)
{
	struct flock all = progress_lock(F_RDLCK, PROGRESS_CHANGING(0), MAX_MOUNTS);
	uint64_t deadline = now_ns() + HOLD_LIMIT_S * NS_PER_S;
	auto_fd int progress = open_progress(dir, err);

	while (progress >= 0 && fcntl(progress, F_OFD_SETLK, &all) < 0) {
		if (now_ns() > deadline)
			return error_set(err, ETIMEDOUT,
					 "a write to a shared folder has not finished in %d s",
					 HOLD_LIMIT_S);
		if (operation_check(err) < 0)
			return error_result(err);
		poll(NULL, 0, 1);
	}
	return take_fd(&progress);
}

int folders_sync(const struct site *site, struct error *err)
{
	for_each_mount (mount, i, site->mounts) {
		if (!mount_is_folder(&mount) || mount.read_only || mount.overlay)
			continue;
		auto_fd int top = folder_open_top(site, &mount, "", err);
		if (top < 0 || syncfs(top) < 0)
			return top < 0 ? top
				       : error_errno(err, "syncing the folder for %s", mount.path);
	}
	return 0;
}
