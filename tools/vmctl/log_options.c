#include "log_options.h"

#include <time.h>

#include "base/units.h"
#include "base/util.h"
#include "output.h"

#define DIGITS "0123456789"

static bool follow, timestamps;
static const char *tail = "all", *since;

const struct option log_options[] = {
	{ "follow", 'f', NULL, "Go on until it stops", .flag = &follow },
	{ "tail", 'n', "N", "Only the last N lines", .text = &tail },
	{ "since", 0, "TIME", "Only after a time, such as 10m or 2026-01-31T12:00:00Z",
	  .text = &since },
	{ "timestamps", 't', NULL, "Begin each line with its time", .flag = &timestamps },
	{ 0 },
};

/* RFC 3339, of which all after the date is optional. With no zone it is local. */
static bool parse_date(const char *text, double *seconds)
{
	struct tm time = { .tm_isdst = -1 };
	const char *at = strptime(text, "%Y-%m-%d", &time);
	char *end = NULL;

	if (at && (*at == 'T' || *at == ' '))
		at = strptime(at + 1, "%H:%M", &time);
	*seconds = at && at[0] == ':' && strspn(at + 1, DIGITS) == 2 ? strtod(at + 1, &end) : 0;
	at = end ?: at;
	if (!at || (*at && !(end = strptime(at, "%z", &time))) || (*at && *end))
		return false;
	long offset = time.tm_gmtoff;
	*seconds += (double)(*at ? timegm(&time) - offset : mktime(&time));
	return true;
}

/* As in Docker, a bare number is seconds after 1970. */
static int add_since(json_t *params)
{
	uint64_t ago_ms;
	double seconds = strtod(since, NULL);
	bool is_number = *since && !since[strspn(since, DIGITS ".")];

	if (!is_number && !parse_duration(since, &ago_ms))
		seconds = (double)clock_ns(CLOCK_REALTIME) / NS_PER_S - (double)ago_ms / 1000;
	else if (!is_number && !parse_date(since, &seconds))
		return fail("--since: \"%s\" is neither like 10m nor like 2026-01-31T12:00:00Z",
			    since);
	return json_object_set_new(params, "since_ms",
				   json_integer((json_int_t)(MIN(MAX(seconds, 0), 9e9) * 1000)));
}

json_t *log_params(void)
{
	auto_json json_t *params = allocated(json_pack("{sb}", "follow", follow));
	bool is_all = !strcmp(tail, "all") || !strcmp(tail, "-1");
	uint64_t lines = 0;

	if (!is_all && strcmp(tail, "0") && parse_count(tail, &lines)) {
		report("--tail: \"%s\" is neither a number of lines nor `all`", tail);
		return NULL;
	}
	if (!is_all)
		json_object_set_new(params, "tail", json_integer((json_int_t)lines));
	if (timestamps)
		json_object_set_new(params, "timestamps", json_true());
	return since && add_since(params) < 0 ? NULL : take_ptr(params);
}
