/* What a VM is made of. Its children and its snapshots inherit this; it never changes in place. */
#pragma once

#include "daemon/daemon.h"

/* The files in the directory of a VM or of a snapshot. */
#define FILE_RAM "ram"
#define FILE_DISK "disk"
#define FILE_KERNEL "kernel"
#define FILE_INITRD "initrd"

#define MAX_ALLOW_FORK 65536

struct spec {
	json_t *json; /* As stored. It owns the pointers below. */

	uint32_t cpus;
	uint64_t memory;
	uint64_t disk_size; /* 0 for no disk. */
	bool agent;
	bool own_kernel; /* Whether the directory has FILE_KERNEL, and FILE_INITRD. */
	bool own_initrd;

	/* Any of these may be NULL. */
	const char *append;
	const char *init;
	const char *workdir;
	const char *user;
	json_t *command;
	json_t *env;
	json_t *labels;
	bool stdin_open; /* For the main command. */
	bool tty;

	/* How many VMs the guests of its family may make between them. */
	uint32_t allow_fork;
	const char *family; /* The id of the VM that began it. Set if allow_fork is. */
};

/* Takes a reference to `json`, which is untrusted. Fails with EBADMSG. */
int spec_parse(struct spec *spec, json_t *json, struct error *err);

struct spec spec_share(const struct spec *spec);
void spec_free(struct spec *spec);
#define auto_spec __attribute__((cleanup(spec_free)))

/* The names of the files that a VM of this kind has besides its RAM, then NULL. */
struct spec_files {
	const char *names[4];
};

struct spec_files spec_files(const struct spec *spec);

/* Gives `target_dir` those files, or all but the disk. That alone is ever written, and so copied.
 */
int spec_copy_files(const struct spec *spec, int source_dir, int target_dir, struct error *err);
int spec_link_boot_files(const struct spec *spec, int source_dir, int target_dir,
			 struct error *err);

bool name_is_valid(const char *name);
#define NAME_SIZE 64
