/* What a VM is made of. Its children and its snapshots inherit this; it never changes in place. */
#pragma once

#include "base/address.h"
#include "daemon/daemon.h"

/* The files in the directory of a VM or of a snapshot. */
#define FILE_RAM "ram"
#define FILE_DISK "disk"
#define FILE_STATE "state"
#define FILE_KERNEL "kernel"
#define FILE_INITRD "initrd"

#define MAX_ALLOW_FORK 65536
#define MAX_NETWORK_LIST 1024 /* Of ports, and of allowed destinations. */
#define MAX_TIMEOUT_MS (UINT64_C(366) * 24 * 3600 * 1000)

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

	bool has_network;
	json_t *allow; /* Lists of text, or NULL: see spec_destination() and spec_port(). */
	json_t *ports;
	json_t *last_ports;	  /* The same, with the host ports that were picked for them. */
	uint64_t idle_timeout_ns; /* Or 0. */
};

/* Takes a reference to `json`, which is untrusted. Fails with EBADMSG. */
int spec_parse(struct spec *spec, json_t *json, struct error *err);

/* The same, for a `spec` that holds one already. On failure it still does. */
int spec_replace(struct spec *spec, json_t *json, struct error *err);

/* The first two check a list of text, and the others read an item of one that has passed. */
int spec_check_destinations(const json_t *list, struct error *err);
int spec_check_ports(const json_t *list, struct error *err);
struct destination spec_destination(const json_t *list, size_t index);
struct port spec_port(const json_t *list, size_t index);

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
