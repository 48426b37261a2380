/*
 * The steps from a template's specification to its snapshot. Each returns NULL if it fails.
 *
 * The service itself may add two fields to a specification. "base" has the parameters of vm.run
 * that restore another template, in place of a source. Each of "archives" has the "fd" of a tar
 * file, and the "path" to unpack it at before all else.
 */
#pragma once

#include "sandbox/model/templates.h"

/*
 * source.c. Checks that the tenant may use the source, pulls any image, and works out the
 * template's id. Returns the parameters of vm.run that name the source.
 */
json_t *source_resolve(const json_t *spec, char id[static TEMPLATE_ID_LENGTH + 1],
		       struct error *err);

/*
 * Boots a VM, takes it through the specification's steps, and saves it. The VM and the snapshot get
 * `name`, which the caller has locked. Returns what profile_decode() reads.
 */
json_t *build_snapshot(const json_t *spec, const json_t *source, const char *name,
		       struct error *err);
