/* The readers of a service's keys. Each returns 0 or FAILED. */
#pragma once

#include "key.h"

typedef int key_reader(const struct key *key);

/* service_image.c */
key_reader read_image, read_platform, read_pull_policy, read_build_text, read_build_args;
void finish_image(const struct key *service);
/* service_process.c */
key_reader read_command, read_environment, read_env_files, read_health_test, read_depends_on;
void finish_environment(const struct key *service);
/* service_network.c */
key_reader read_ports, read_networks, read_network_mode, read_container_name;
/* service_storage.c */
key_reader read_volumes;
