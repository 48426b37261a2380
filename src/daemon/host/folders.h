/* Where the files of shared folders are, and starting the vmfork-folder processes that use them. */
#pragma once

#include "base/spawn.h"
#include "daemon/host/spec.h"

#define PROGRAM_FOLDER "vmfork-folder"
#define FILE_PROGRESS "progress"

/* Where to find what a VM or a snapshot has mounted. Nothing here is owned. */
struct site {
	const json_t *mounts;
	const char *stack; /* Or "". */
	int dir;
	int pending; /* Has volumes that are yet to be committed; or -1. */
};

/* STACK@KEY, as a volume is named in volumes/; or else the name of a copy in the VM's directory. */
struct volume_name {
	char text[2 * NAME_SIZE];
	bool is_volume;
};

struct volume_name volume_name(const char *stack, const char *key);
struct volume_name mount_volume(const struct mount *mount, const char *stack);

/* Opens the top of a folder's volume or copy. For the host's, that is `source` less `subpath`. */
int folder_open_top(const struct site *site, const struct mount *mount, const char *subpath,
		    struct error *err);

/* Makes an empty folder for `user`, and returns it. */
int folder_create(int dir, const char *name, const struct peer *user, struct error *err);

/* The words that run vmfork-folder. They end with NULL. */
struct folder_command {
	const char *argv[PEER_MAX_GROUPS + 8];
	char program[PATH_MAX], numbers[PEER_MAX_GROUPS + 4][24];
};

/* The first of its arguments is a number, and so is the second unless `second_text` is given. */
void folder_command(struct folder_command *command, const char *verb, uint64_t first,
		    const char *second_text, uint64_t second, const char *entry,
		    const struct peer *user);

/*
 * Connects a server to each folder of the guest that has none. `vmm` is a connection to the VMM,
 * and `dir` has the progress file. With `read_only`, the guest can change no folder.
 */
int folders_serve(const struct site *site, int dir, int vmm, bool read_only, struct error *err);

/* The same, if every folder's last server can be taken to have gone. */
int folders_serve_anew(const struct site *site, int dir, int vmm, bool read_only,
		       struct error *err);

/* Returns a descriptor that keeps the servers of the VM in `dir` from changing anything. */
int folders_hold(int dir, struct error *err);

/* Makes what the guest has written to its folders durable. */
int folders_sync(const struct site *site, struct error *err);
