/* What a template is made from: which sources a tenant may name, and the identity that follows. */
#pragma once

#include "sandbox/templates.h"

/* Pulls any image. Returns the parameters of vm.run that name the source, or NULL. */
json_t *source_resolve(const json_t *spec, char id[static TEMPLATE_ID_LENGTH + 1],
		       struct error *err);
