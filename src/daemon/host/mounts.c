#include "daemon/host/mounts.h"

#include <xxhash.h>

#include "convert/limits.h"
#include "service/allocated.h"

static const char *const types[MOUNT_TYPES] = { "bind", "volume", "image", "tmpfs", "text" };
static const char *const homes[MOUNT_HOMES] = { "vm", "host", "stack", "store" };

static unsigned find_word(const char *const *words, unsigned count, const char *word)
{
	unsigned i = 0;
	while (i < count && strcmp(words[i], word) != 0)
		i++;
	return i;
}

const char *mount_type_name(enum mount_type type)
{
	return types[type];
}

void mount_set_home(json_t *mount, enum mount_home home)
{
	json_object_set_new(mount, "home", json_string(homes[home]));
}

struct mount mount_at(const json_t *mounts, size_t index)
{
	json_t *json = json_array_get(mounts, index);

	return (struct mount){
		.json = json,
		.type = find_word(types, MOUNT_TYPES, json_text(json, "type")),
		.home = find_word(homes, MOUNT_HOMES, json_text(json, "home")) % MOUNT_HOMES,
		.path = json_text(json, "path"),
		.read_only = json_is_true(json_object_get(json, "read_only")),
		.overlay = json_is_true(json_object_get(json, "overlay")),
		.no_copy = json_is_true(json_object_get(json, "no_copy")),
		.source = json_text(json, "source"),
		.entry = json_text(json, "entry"),
		.key = json_text(json, "key"),
		.subpath = json_text(json, "subpath"),
		.disk = (unsigned)json_integer_value(json_object_get(json, "disk")),
	};
}

bool mounts_are_valid(const json_t *mounts, size_t disk_count)
{
	if (mounts && (!json_is_array(mounts) || json_array_size(mounts) > MAX_MOUNTS))
		return false;
	for_each_mount (mount, i, mounts) {
		bool has_key = mount.type == MOUNT_VOLUME ||
			       (mount.type == MOUNT_BIND && mount.home != HOME_HOST);
		if (mount.type == MOUNT_TYPES || mount.path[0] != '/' ||
		    (mount.disk && (mount.disk >= disk_count || mount.type != MOUNT_VOLUME)) ||
		    strchr(mount.entry, '/') || (has_key && !name_is_valid(mount.key)))
			return false;
	}
	return true;
}

json_t *mounts_from_volumes(const json_t *volumes, unsigned disk)
{
	json_t *mounts = json_array();

	for (size_t i = 0; i < json_array_size(volumes); i++) {
		const char *name = json_text(json_array_get(volumes, i), "name");
		const char *path = json_text(json_array_get(volumes, i), "path");
		size_t at = 0;
		while (at < i && strlen(mount_at(mounts, at).path) <= strlen(path))
			at++;
		json_array_insert_new(mounts, at,
				      json_pack("{ss ss ss ss ss si}", "type", "volume", "path",
						path, "source", name, "key", name, "home",
						homes[HOME_STACK], "disk", (int)disk));
	}
	return mounts;
}

bool mounts_have_folders(const json_t *mounts)
{
	for_each_mount (mount, i, mounts)
		if (mount_is_folder(&mount))
			return true;
	return false;
}

/* A volume's files are nobody's, so its server needs no rights at all. */
struct peer mount_user(const struct mount *mount)
{
	const json_t *ids = json_object_get(mount->json, "user");
	struct peer user = { NOBODY, NOBODY };

	if (geteuid() != 0)
		return (struct peer){ geteuid(), getegid() };
	for (size_t i = 0; i < MIN(json_array_size(ids), PEER_MAX_GROUPS + 2); i++) {
		uint32_t id = (uint32_t)json_integer_value(json_array_get(ids, i));
		*(i == 0 ? &user.uid : i == 1 ? &user.gid : &user.groups[user.group_count++]) = id;
	}
	return user;
}

void mount_set_user(json_t *mount, const struct peer *user)
{
	json_t *ids = json_pack("[II]", (json_int_t)user->uid, (json_int_t)user->gid);
	for (size_t i = 0; i < user->group_count; i++)
		json_array_append_new(ids, json_integer(user->groups[i]));
	json_object_set_new(mount, "user", ids);
}

struct mount_key mount_key_of(const char *path, size_t length)
{
	struct mount_key key;
	const char *slash = memrchr(path, '/', length), *name = slash ? slash + 1 : path;

	/* With the folder's own name, for whoever lists the volumes. */
	int size = snprintf(key.text, sizeof(key.text), "copy-of-%.*s-%016jx",
			    (int)MIN(path + length - name, 32), name,
			    (uintmax_t)XXH3_64bits(path, length));
	for (int i = 0; i < size; i++)
		key.text[i] = isalnum((unsigned char)key.text[i]) ? key.text[i] : '-';
	return key;
}

char *mount_host_path(const struct mount *mount)
{
	char *path;
	bool needs_slash = mount->entry[0] && strcmp(mount->source, "/") != 0;
	return allocated(
		asprintf(&path, "%s%s%s", mount->source, needs_slash ? "/" : "", mount->entry) < 0
			? NULL
			: path);
}

void mount_use_copy(json_t *json, size_t length, enum mount_home home)
{
	struct mount mount = { .source = json_text(json, "source"),
			       .entry = json_text(json, "entry") };
	auto_free char *path = mount_host_path(&mount);
	const char *below = mount.source + MIN(length, strlen(mount.source));

	json_object_set_new(json, "key", json_string(mount_key_of(path, length).text));
	json_object_set_new(json, "subpath", json_string(below + strspn(below, "/")));
	/* A file that is copied by itself has a directory of its own. */
	json_object_set_new(json, "copies_entry", json_boolean(length > strlen(mount.source)));
	mount_set_home(json, home);
}

static bool writes_host(const struct mount *mount)
{
	return mount->home == HOME_HOST && !mount->read_only && !mount->overlay;
}

/* Folders that overlap on the host overlap in their copy, so only the outermost is copied. */
static size_t outermost_length(const struct mount *mount, const json_t *all)
{
	auto_free char *path = mount_host_path(mount);
	size_t shortest = strlen(path);

	for_each_mount (other, i, all) {
		size_t length = strlen(other.source);
		if (writes_host(&other) && !other.entry[0] && length < shortest &&
		    starts_with(path, other.source) && (length == 1 || path[length] == '/') &&
		    mount_user(&other).uid == mount_user(mount).uid)
			shortest = length;
	}
	return shortest;
}

json_t *mounts_for_clone(const json_t *mounts, struct clone_mounts how)
{
	json_t *clones = json_deep_copy(mounts);
	enum mount_home home = how.is_stack ? HOME_STACK : HOME_VM;

	for_each_mount (mount, i, clones) {
		if (writes_host(&mount) && !how.shares_host)
			mount_use_copy(mount.json, outermost_length(&mount, how.all ?: mounts),
				       home);
		else if (mount.home == HOME_STACK || mount.home == HOME_STORE)
			mount_set_home(mount.json, home);
	}
	return clones;
}

json_t *mounts_for_import(const json_t *mounts)
{
	json_t *imported = json_deep_copy(mounts);

	for_each_mount (mount, i, imported) {
		mount_set_home(mount.json, HOME_VM);
		if (!mount_is_folder(&mount))
			continue;
		json_object_del(mount.json, "user");
		json_object_del(mount.json, "subpath");
		json_object_del(mount.json, "copies_entry");
		json_object_set_new(mount.json, "key", json_sprintf("empty-%zu", i));
		json_object_set_new(mount.json, "source", json_string(""));
		if (mount.entry[0])
			json_object_set_new(mount.json, "entry", json_string("empty"));
	}
	return imported;
}

json_t *mounts_describe(const json_t *mounts)
{
	json_t *list = json_array();

	for_each_mount (mount, i, mounts) {
		auto_free char *source = mount_host_path(&mount);
		bool has_home = mount.type == MOUNT_BIND || mount.type == MOUNT_VOLUME;
		json_array_append_new(
			list,
			json_pack("{ss ss? ss sb sb ss? sb}", "type", types[mount.type], "source",
				  mount.source[0] ? source : NULL, "path", mount.path, "read_only",
				  mount.read_only, "overlay", mount.overlay, "home",
				  has_home ? homes[mount.home] : NULL, "block", mount.disk != 0));
	}
	return list;
}
