/* The `format`s of docs/openapi.yaml. All but the last expand a short form that people may write.
 */
#pragma once

#include "service/schema.h"

format_fn format_command, format_list, format_pool, format_size_text, format_environment;
