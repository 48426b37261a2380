#include "user.h"

#include <grp.h>
#include <pwd.h>
#include <string.h>

#include "base/util.h"
#include "support.h"

/* One more, and setuid() would read it as "no change". */
#define MAX_ID (UINT32_MAX - 1)

static const char *duplicate(const char *text)
{
	size_t size = strlen(text) + 1;
	return memcpy(allocate(size), text, size);
}

static int find_user(const char *name, struct user *user, struct error *err)
{
	uint64_t uid = 0;
	bool numeric = name[0] == '\0' || parse_number(name, MAX_ID, &uid);

	auto_file FILE *file = fopen("/etc/passwd", "re");
	for (const struct passwd *entry; file && (entry = fgetpwent(file));) {
		if (numeric ? entry->pw_uid != uid : strcmp(entry->pw_name, name) != 0)
			continue;
		*user = (struct user){
			.uid = entry->pw_uid,
			.gid = entry->pw_gid,
			.name = duplicate(entry->pw_name),
			.home = entry->pw_dir && entry->pw_dir[0] ? duplicate(entry->pw_dir) : "/",
		};
		return 0;
	}

	if (!numeric && strcmp(name, "root") != 0)
		return error_set(
			err, ENOENT,
			"the guest's /etc/passwd has no user \"%s\": add it or give a number",
			name);
	*user = (struct user){ .uid = (uid_t)uid, .name = uid == 0 ? "root" : NULL, .home = "/" };
	return 0;
}

static int find_group(const char *name, gid_t *gid, struct error *err)
{
	uint64_t number;
	if (parse_number(name, MAX_ID, &number)) {
		*gid = (gid_t)number;
		return 0;
	}

	auto_file FILE *file = fopen("/etc/group", "re");
	for (const struct group *entry; file && (entry = fgetgrent(file));) {
		if (strcmp(entry->gr_name, name) == 0) {
			*gid = entry->gr_gid;
			return 0;
		}
	}
	return error_set(err, ENOENT,
			 "the guest's /etc/group has no group \"%s\": add it or give a number",
			 name);
}

static void add_group(struct user *user, gid_t gid)
{
	user->groups = reallocate(user->groups, (user->group_count + 1) * sizeof(gid));
	user->groups[user->group_count++] = gid;
}

static void add_memberships(struct user *user)
{
	auto_file FILE *file = fopen("/etc/group", "re");
	for (const struct group *entry; file && (entry = fgetgrent(file));)
		for (char **member = entry->gr_mem; member && *member; member++)
			if (entry->gr_gid != user->gid && strcmp(*member, user->name) == 0)
				add_group(user, entry->gr_gid);
}

int user_resolve(const char *spec, struct user *user, struct error *err)
{
	auto_free char *name = (char *)duplicate(spec);
	char *groups = name;

	strsep(&groups, ":");
	if (find_user(name, user, err) < 0)
		return error_result(err);
	if (!groups || !groups[0]) {
		add_group(user, user->gid);
		if (user->name)
			add_memberships(user);
		return 0;
	}

	for (const char *group; (group = strsep(&groups, ","));) {
		gid_t gid = 0;
		if (find_group(group, &gid, err) < 0)
			return error_result(err);
		add_group(user, gid);
	}
	user->gid = user->groups[0];
	return 0;
}
