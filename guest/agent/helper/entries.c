/* What the helper says of a file. */
#include <grp.h>
#include <pwd.h>
#include <sys/xattr.h>

#include "helper.h"

#define METADATA_PREFIX "user.e2b."

/* A tree's files mostly have one owner, so the last name is remembered. */
struct name {
	uint32_t id;
	char text[64];
};

static const char *owner_name(uid_t uid)
{
	static struct name last;
	if (last.text[0] && last.id == uid)
		return last.text;

	auto_file FILE *file = fopen("/etc/passwd", "re");
	last.id = uid;
	for (const struct passwd *entry; file && (entry = fgetpwent(file));)
		if (entry->pw_uid == uid) {
			copy_text(last.text, entry->pw_name);
			return last.text;
		}
	(void)snprintf(last.text, sizeof(last.text), "%u", uid);
	return last.text;
}

static const char *group_name(gid_t gid)
{
	static struct name last;
	if (last.text[0] && last.id == gid)
		return last.text;

	auto_file FILE *file = fopen("/etc/group", "re");
	last.id = gid;
	for (const struct group *entry; file && (entry = fgetgrent(file));)
		if (entry->gr_gid == gid) {
			copy_text(last.text, entry->gr_name);
			return last.text;
		}
	(void)snprintf(last.text, sizeof(last.text), "%u", gid);
	return last.text;
}

static void add_metadata(struct frame *fields, const char *path)
{
	char names[4 * KIB], value[4 * KIB];
	ssize_t size = llistxattr(path, names, sizeof(names));

	for (const char *name = names; name - names < size; name += strlen(name) + 1) {
		ssize_t length = starts_with(name, METADATA_PREFIX)
					 ? lgetxattr(path, name, value, sizeof(value))
					 : -1;
		if (length >= 0)
			frame_add(fields, "meta", "%s=%.*s", name + strlen(METADATA_PREFIX),
				  (int)length, value);
	}
}

void entry_set_metadata(int fd, const struct frame *fields)
{
	char names[4 * KIB];
	ssize_t size = flistxattr(fd, names, sizeof(names));

	for (const char *name = names; name - names < size; name += strlen(name) + 1)
		if (starts_with(name, METADATA_PREFIX))
			fremovexattr(fd, name);
	for (const char *pair = NULL; (pair = frame_next(fields, "meta", pair));) {
		int length = (int)strcspn(pair, "=");
		const char *value = pair + length + !!pair[length];
		(void)snprintf(names, sizeof(names), METADATA_PREFIX "%.*s", length, pair);
		if (fsetxattr(fd, names, value, strlen(value), 0) < 0)
			refuse_errno("cannot set the metadata %.*s", length, pair);
	}
}

static void add_link(struct frame *fields, const char *path)
{
	char text[PATH_MAX];
	struct stat target;
	ssize_t length = readlink(path, text, sizeof(text));

	frame_add(fields, "link", "%.*s", (int)MAX(length, 0), text);
	if (realpath(path, text) && stat(text, &target) == 0) {
		frame_add(fields, "target", "%s", text);
		frame_add(fields, "target_mode", "%u", target.st_mode);
	}
}

bool entry_add_fields(struct frame *fields, const char *path)
{
	struct stat file;
	if (lstat(path, &file) < 0)
		return false;

	frame_add(fields, "path", "%s", path);
	frame_add(fields, "mode", "%u", file.st_mode);
	frame_add(fields, "size", "%jd", (intmax_t)file.st_size);
	frame_add(fields, "mtime_ms", "%jd",
		  (intmax_t)file.st_mtim.tv_sec * 1000 + file.st_mtim.tv_nsec / (long)NS_PER_MS);
	frame_add(fields, "uid", "%u", file.st_uid);
	frame_add(fields, "gid", "%u", file.st_gid);
	frame_add(fields, "owner", "%s", owner_name(file.st_uid));
	frame_add(fields, "group", "%s", group_name(file.st_gid));
	(S_ISLNK(file.st_mode) ? add_link : add_metadata)(fields, path);
	return true;
}

void entry_give(const char *path)
{
	struct frame fields = { 0 };

	if (!entry_add_fields(&fields, path))
		refuse_errno("%s", path);
	give_fields(HELPER_ENTRY, &fields);
}
