/* The requests that set a guest up as it boots. */
#pragma once

#include "daemon/vm/agent_client.h"

/* AGENT_BOOT, to be sent at once. */
struct frame agent_boot(const struct vm *vm, const struct spec *spec, bool is_new);

/* Follows that, once the folders have servers. With `seeds`, an empty volume gets the image's
 * files. */
int agent_mount_all(int vmm, const struct spec *spec, bool seeds, struct error *err);
int agent_mount(int vmm, const struct mount *mount, size_t index, bool seeds, struct error *err);

/* For a clone that has the first `inherited` of the spec's mounts. */
int agent_renew_folders(int vmm, const struct spec *spec, size_t inherited, struct error *err);
