/* The `format`s of docs/openapi.yaml. Most expand a short form, such as "512M" for a size. */
#pragma once

#include "service/schema.h"

format_fn format_command, format_list, format_pool, format_size_text, format_environment,
	format_destination;
