/* One line of doctor's report, as host.doctor gives them. */
#pragma once

#include "base/json.h"

/* `detail` need not be UTF-8. */
static inline json_t *doctor_check(const char *name, bool ok, const char *detail)
{
	return json_pack("{ss ss so}", "name", name, "status", ok ? "ok" : "error", "detail",
			 json_printable(detail));
}
