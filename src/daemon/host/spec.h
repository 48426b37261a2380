/* What a VM is made of. Its children and its snapshots inherit this; it never changes in place. */
#pragma once

#include "base/address.h"
#include "base/json.h"
#include "base/util.h"
#include "daemon/host/mounts.h"
#include "wire/vmm_protocol.h"

/* The files in the directory of a VM or of a snapshot. */
#define FILE_RAM "ram"
#define FILE_DISK "disk"
#define FILE_STATE "state"
#define FILE_KERNEL "kernel"
#define FILE_INITRD "initrd"

#define MAX_ALLOW_FORK 65536
#define MAX_NETWORK_LIST 1024 /* Of ports, and of allowed destinations. */
#define MAX_TIMEOUT_MS (UINT64_C(366) * 24 * 3600 * 1000)

/* The least that the kernel takes, and rates at which a VM can still be saved. */
#define MIN_CPU_QUOTA 1000
#define MIN_IO_BPS (64 * KIB)
#define MIN_IO_IOPS 10

/* On a VM's use of the host. Zero stands for the default, which cgroup.c has. */
struct limits {
	uint64_t cpu_quota; /* In microseconds of each 100 ms. */
	uint64_t host_memory;
	uint64_t io_bps;
	uint64_t io_iops;
};

struct disk {
	uint64_t size; /* 0 if there is none. */
	bool read_only;
};

struct health_check {
	json_t *command; /* Or NULL. */
	uint64_t interval_ns;
	uint64_t timeout_ns;
	uint64_t start_period_ns;
	uint64_t start_interval_ns; /* Or 0. */
	uint32_t retries;
};

struct restart_policy {
	const char *text;
	bool always;
	bool on_failure;
	uint32_t limit; /* The most restarts under `on_failure`, or 0. */
};

struct spec {
	json_t *json; /* As stored. It owns the pointers below. */

	uint32_t cpus;
	const char *cpu_model;
	uint32_t cpu_level; /* Which that names, as in struct vmm_request. */
	uint64_t memory;
	struct limits limits;
	struct disk disks[VM_MAX_DISKS]; /* The first is the root. */
	bool has_old_volumes; /* Release 0.3.0 made the VM, with all its volumes on one disk. */
	bool agent;
	bool own_kernel; /* Whether the directory has FILE_KERNEL, and FILE_INITRD. */
	bool own_initrd;

	/* Any of these may be NULL. */
	const char *image;
	const char *image_id;
	json_t *mounts; /* See mounts.h. */
	const char *hostname;
	json_t *extra_hosts, *dns, *dns_search, *sysctls, *ulimits; /* Lists of text. */
	const char *append;
	const char *init;
	const char *workdir;
	const char *user;
	json_t *command;
	json_t *env;
	json_t *labels;
	bool read_only;
	bool stdin_open; /* For the main command. */
	bool tty;
	int stop_signal; /* For the main command alone; or 0. */
	uint64_t stop_timeout_ms;
	struct health_check health;
	struct restart_policy restart;

	/* How many VMs the guests of its family may make between them. */
	uint32_t allow_fork;
	const char *family; /* The id of the VM that began it. Set if allow_fork is. */

	/* Paths of the caller's own, or NULL. No clone inherits them. */
	const char *netns, *cgroup;

	bool has_network;
	bool is_restricted;
	json_t *allow; /* Lists of text, or NULL: see spec_destination() and spec_port(). */
	json_t *ports;
	json_t *last_ports;	  /* The same, with the host ports that were picked for them. */
	uint64_t idle_timeout_ns; /* Or 0. */
};

/* Takes a reference to `json`, which is untrusted. Fails with EBADMSG or ENOTSUP. */
int spec_parse(struct spec *spec, json_t *stored, struct error *err);

/* Parses `json` in place of what `spec` holds. A failure leaves `spec` as it was. */
int spec_replace(struct spec *spec, json_t *json, struct error *err);

/* These read an item of a list in a spec that has been parsed. */
struct destination spec_destination(const json_t *list, size_t index);
struct port spec_port(const json_t *list, size_t index);

/* As spec_parse(), of `from` with other `mounts`, which this takes. */
int spec_with_mounts(struct spec *spec, const struct spec *from, json_t *mounts, struct error *err);

struct spec spec_share(const struct spec *spec);
void spec_free(struct spec *spec);
#define auto_spec __attribute__((cleanup(spec_free)))

/* The names of the files that a VM of this kind has besides its RAM, then NULL. */
struct spec_files {
	const char *names[VM_MAX_DISKS + 3];
	uint64_t sizes[VM_MAX_DISKS + 3]; /* 0 where the spec does not say. */
};

struct spec_files spec_files(const struct spec *spec);

/* The file of a disk. */
const char *disk_name(size_t index);

static inline bool disk_is_writable(const struct disk *disk)
{
	return disk->size && !disk->read_only;
}

struct disk_fds {
	int list[VM_MAX_DISKS]; /* -1 where there is none. */
};

#define NO_DISK_FDS ((struct disk_fds){ { [0 ... VM_MAX_DISKS - 1] = -1 } })

static inline void close_disks(struct disk_fds *disks)
{
	for (size_t i = 0; i < VM_MAX_DISKS; i++)
		close_fd(&disks->list[i]);
}

/* The disks after the root, as docs/socket.yaml describes them. */
json_t *spec_describe_disks(const struct spec *spec);

json_t *spec_describe_limits(const struct spec *spec);

/* Gives `target_dir` the spec_files(): copies of the writable disks, and hard links to the rest. */
int spec_copy_files(const struct spec *spec, int source_dir, int target_dir, struct error *err);

/* Makes only the hard links. */
int spec_link_constant_files(const struct spec *spec, int source_dir, int target_dir,
			     struct error *err);

/* no, always, unless-stopped or on-failure[:LIMIT]. */
bool restart_policy_parse(const char *text, struct restart_policy *policy);

struct ulimit {
	int resource;
	uint64_t soft, hard;
};

/* NAME=SOFT[:HARD], where -1 is no limit. */
bool ulimit_parse(const char *text, struct ulimit *limit);
