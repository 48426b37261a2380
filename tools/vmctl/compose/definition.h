/* What a service's VM is made from, and whether one that exists was made from the same. */
#pragma once

#include "project.h"

/* `service` has its "image_id". These are the parameters of vm.run for one replica. */
json_t *definition_params(const struct project *project, const char *name, const json_t *service,
			  json_int_t replica);
bool definition_matches(const struct project *project, const char *name, const json_t *service,
			const json_t *vm);

/* Makes the folders that `params` share and that are missing, as Docker does. 0 or FAILED. */
int definition_make_folders(const json_t *params);
