#include "folder/owner.h"

#include <fcntl.h>
#include <sys/xattr.h>

#include "base/util.h"

#define ATTRIBUTE "user.vmfork.owner"

static struct owner self;

void owners_init(uid_t uid, gid_t gid)
{
	self = (struct owner){ uid, gid };
}

/* Linux allows user attributes on no other type. */
static bool can_be_noted(const struct stat *status)
{
	return S_ISREG(status->st_mode) || S_ISDIR(status->st_mode);
}

static struct owner real_owner(const struct stat *status)
{
	return (struct owner){ status->st_uid == self.uid ? FOLDER_SELF : status->st_uid,
			       status->st_gid == self.gid ? FOLDER_SELF : status->st_gid };
}

struct owner owner_get(struct place place, const struct stat *status)
{
	char text[32] = "", *colon;

	if (self.uid != 0 && can_be_noted(status)) {
		if (!place.name[0])
			(void)fgetxattr(place.fd, ATTRIBUTE, text, sizeof(text) - 1);
		else if (fchdir(place.fd) == 0)
			(void)lgetxattr(place.name, ATTRIBUTE, text, sizeof(text) - 1);
	}
	uint32_t uid = (uint32_t)strtoul(text, &colon, 10);
	return *colon == ':' ? (struct owner){ uid, (uint32_t)strtoul(colon + 1, NULL, 10) }
			     : real_owner(status);
}

static int note(struct place place, struct owner owner)
{
	char text[32];
	size_t size = (size_t)snprintf(text, sizeof(text), "%u:%u", owner.uid, owner.gid);

	if (!place.name[0])
		return fsetxattr(place.fd, ATTRIBUTE, text, size, 0);
	return fchdir(place.fd) ?: lsetxattr(place.name, ATTRIBUTE, text, size, 0);
}

int owner_set(struct place place, const struct stat *status, struct owner owner)
{
	struct owner old = owner_get(place, status);
	int result = 0;

	if (old.uid == owner.uid && old.gid == owner.gid)
		return 0;
	if (self.uid == 0)
		result = fchownat(place.fd, place.name, owner.uid == FOLDER_SELF ? 0 : owner.uid,
				  owner.gid == FOLDER_SELF ? self.gid : owner.gid,
				  AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH);
	else if (can_be_noted(status))
		result = note(place, owner);
	return result < 0 ? -errno : 0;
}

static struct folder_time time_of(struct timespec time)
{
	return (struct folder_time){ time.tv_sec, time.tv_nsec };
}

struct folder_stat describe_file(struct place place, const struct stat *status)
{
	struct owner owner = owner_get(place, status);

	return (struct folder_stat){
		.inode = place_inode(status),
		.size = (uint64_t)status->st_size,
		.blocks = (uint64_t)status->st_blocks,
		.atime = time_of(status->st_atim),
		.mtime = time_of(status->st_mtim),
		.ctime = time_of(status->st_ctim),
		.mode = status->st_mode,
		.links = (uint32_t)status->st_nlink,
		.uid = owner.uid,
		.gid = owner.gid,
	};
}
