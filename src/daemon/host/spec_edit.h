/* Makes a new spec from an existing one and the settings that a client has given. */
#pragma once

#include "daemon/host/spec.h"

/*
 * `settings` is an object of a spec's fields, or NULL. Each replaces the field of `base`, and a
 * null removes it, but `env` and `labels` are added to. Fails if the host cannot enforce a limit
 * that is among the settings.
 */
int spec_edit(struct spec *spec, json_t *base, json_t *settings, struct error *err);

/* The same for a clone, which gets host ports of its own for the guest ports of `base`. */
int spec_edit_clone(struct spec *spec, json_t *base, json_t *settings, struct error *err);

/* The names of the settings that limit a VM's use of the host. */
#define LIMIT_SETTINGS "cpu_quota", "host_memory", "io_bps", "io_iops"

bool settings_have_limits(const json_t *settings);
