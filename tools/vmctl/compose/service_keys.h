/* The readers of a service's keys. Each returns 0 or FAILED. */
#pragma once

#include "key.h"

typedef int key_reader(const struct key *key);

/* service_image.c */
key_reader read_image, read_platform, read_pull_policy, read_build_text, read_build_args;
void finish_image(const struct key *service);
/* service_process.c */
key_reader read_command, read_environment, read_env_files, read_health_test, read_depends_on,
	read_links;
void finish_environment(const struct key *service);
/* service_network.c */
key_reader read_ports, read_networks, read_network_mode, read_container_name;
int finish_networks(const struct key *service);
/* service_guest.c */
key_reader read_texts, read_sysctls, read_ulimits;
/* service_files.c */
key_reader read_files;
/* service_storage.c */
key_reader read_volumes, read_tmpfs, read_shm_size;
/* Takes `mount`, which has no "path" yet. It takes the place of an earlier one at `target`. */
int add_mount(const struct key *key, const char *target, json_t *mount);
void finish_mounts(const struct key *service);
