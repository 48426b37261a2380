/*
 * A spec's mounts: shared folders, volumes and the like, outermost first. A mount's index never
 * changes, because the guest knows a folder by it. docs/folders.md describes the kinds.
 */
#pragma once

#include "base/json.h"
#include "base/name.h"
#include "base/peer.h"
#include "folder/progress.h"

enum mount_type {
	MOUNT_BIND,
	MOUNT_VOLUME,
	MOUNT_IMAGE,
	MOUNT_TMPFS,
	MOUNT_TEXT,
	MOUNT_TYPES
};

/* Whose a bind's or a volume's files are. */
enum mount_home {
	HOME_VM,    /* A copy in the VM's directory, which goes with it. */
	HOME_HOST,  /* The host's folder itself. */
	HOME_STACK, /* The stack's volume `key`; for a VM that is in none, as HOME_VM. */
	HOME_STORE, /* The volume `key` that belongs to no stack. */
	MOUNT_HOMES
};

/* Its pointers are into `json`. Text that is absent is "". */
struct mount {
	json_t *json;
	enum mount_type type;
	enum mount_home home;
	const char *path;
	bool read_only, overlay, no_copy;

	const char *source; /* A bind's directory, with no link in it; or a volume's name. */
	const char *entry;  /* The one file of that directory that is shared. */
	const char *key;
	const char *subpath; /* Where `source` is within a copy. */
	unsigned disk;	     /* The disk of a volume; 0 for one that is a folder. */
};

/* Checks a list, which is untrusted, of a VM that has `disk_count` disks with the root. */
bool mounts_are_valid(const json_t *mounts, size_t disk_count);

/* The mounts for the `volumes` of release 0.3.0, which were all on one `disk`. */
json_t *mounts_from_volumes(const json_t *volumes, unsigned disk);

struct mount mount_at(const json_t *mounts, size_t index);

/* `break` does not leave it. */
#define for_each_mount(each, index, mounts)                                                        \
	for (size_t index = 0; (index) < json_array_size(mounts); (index)++)                       \
		for (struct mount each = mount_at(mounts, index); (each).json; (each).json = NULL)

static inline bool mount_is_folder(const struct mount *mount)
{
	return mount->type == MOUNT_BIND || (mount->type == MOUNT_VOLUME && !mount->disk);
}

bool mounts_have_folders(const json_t *mounts);
const char *mount_type_name(enum mount_type type);
void mount_set_home(json_t *mount, enum mount_home home);

/* Whose rights a folder is served with. */
struct peer mount_user(const struct mount *mount);
void mount_set_user(json_t *mount, const struct peer *user);

/* The key of the copy of a host's directory or file: `length` bytes of `path`. */
struct mount_key {
	char text[NAME_SIZE];
};
struct mount_key mount_key_of(const char *path, size_t length);

/* A bind's whole path on the host, allocated. */
char *mount_host_path(const struct mount *mount);

/* Makes a bind use the copy of the first `length` bytes of its path. */
void mount_use_copy(json_t *json, size_t length, enum mount_home home);

struct clone_mounts {
	const json_t *all; /* Those of every VM that is cloned at the same instant. */
	bool is_stack;	   /* The clones form a stack. */
	bool shares_host;
};

/* The mounts that a clone of a VM with `mounts` has. NULL for NULL. */
json_t *mounts_for_clone(const json_t *mounts, struct clone_mounts how);

/* The same list with every folder an empty one of the VM's own, and nothing of this host's named.
 */
json_t *mounts_for_import(const json_t *mounts);

/* As docs/socket.yaml has them. */
json_t *mounts_describe(const json_t *mounts);
