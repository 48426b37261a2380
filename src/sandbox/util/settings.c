/* The command line. */
#include <getopt.h>

#include "base/address.h"
#include "base/units.h"
#include "sandbox/util/service.h"

#define USAGE                                                                                      \
	"Usage: vmfork-sandboxd --listen HOST:PORT|PATH --token-file FILE [OPTION...]\n"           \
	"Serves sandboxes over HTTP. SIGHUP has it read the tokens again.\n"                       \
	"  --store DIR          the store ($VMFORK_STORE, or as for vmctl)\n"                      \
	"  --state DIR          where it keeps its own records (STORE/sandboxd)\n"                 \
	"  --sources DIR        templates may use no files but those below; may be repeated\n"     \
	"  --allow CIDR[:PORT]  a private address that sandboxes may reach; may be repeated\n"     \
	"  --preview-url URL    how clients reach previews, as https://{token}.example.com\n"      \
	"  --pool-cap N         the most VMs in one template's pool (64)\n"                        \
	"  --pool-budget N      the most in all pools together (256)\n"                            \
	"  --probe-interval D   how often each of those is probed (30s)\n"                         \
	"  --client-timeout D   how long a client may neither send nor read (60s)\n"

#define MAX_DURATION_MS 86400000

struct settings settings = {
	.pool_cap = 64, .pool_budget = 256, .probe_interval_ms = 30000, .client_timeout_ms = 60000
};

/* Each of these returns what is wrong with the value, or NULL. */
static const char *add_source(const char *given)
{
	auto_free char *path = realpath(given, NULL);
	if (!path)
		return "cannot be found";
	settings.sources = settings.sources ?: json_array();
	json_array_append_new(settings.sources, json_string_nocheck(path));
	return NULL;
}

static const char *add_allowed(const char *given)
{
	json_array_append_new(settings.allow, json_string(given));
	int result = destination_parse(given, &(struct destination){ 0 }, &(struct error){ 0 });
	return result < 0 ? "is not CIDR[:PORT[/udp]]" : NULL;
}

static const char *check_preview_url(const char *given)
{
	return strstr(given, PREVIEW_PLACEHOLDER) ? NULL : "lacks " PREVIEW_PLACEHOLDER;
}

static const char *parse_interval(const char *text, uint64_t *ms)
{
	const char *problem = parse_duration(text, ms);
	return !problem && (*ms == 0 || *ms > MAX_DURATION_MS) ? "is not from 1ms to 24h" : problem;
}

static const struct setting {
	const char *name;
	const char **text;
	const char *(*take)(const char *given);
	uint64_t *number;
	const char *(*parse)(const char *given, uint64_t *number);
} table[] = {
	{ "listen", &settings.listen },
	{ "token-file", &settings.token_file },
	{ "store", &settings.store },
	{ "state", &settings.state },
	{ "preview-url", &settings.preview_url, check_preview_url },
	{ "sources", .take = add_source },
	{ "allow", .take = add_allowed },
	{ "pool-cap", .number = &settings.pool_cap, parse_count },
	{ "pool-budget", .number = &settings.pool_budget, parse_count },
	{ "probe-interval", .number = &settings.probe_interval_ms, parse_interval },
	{ "client-timeout", .number = &settings.client_timeout_ms, parse_interval },
};

static int apply(const struct setting *setting, const char *given, struct error *err)
{
	const char *problem = setting->take ? setting->take(given) : NULL;
	if (setting->text)
		*setting->text = given;
	if (setting->number)
		problem = setting->parse(given, setting->number);
	return problem ? error_set(err, EINVAL, "--%s: \"%s\" %s", setting->name, given, problem)
		       : 0;
}

int settings_parse(int argc, char **argv, struct error *err)
{
	struct option options[ARRAY_SIZE(table) + 3] = { { "help", .val = 'h' },
							 { "version", .val = 'v' } };
	for (int i = 0; i < (int)ARRAY_SIZE(table); i++)
		options[i + 2] = (struct option){ table[i].name, required_argument, .val = i };

	settings.allow = json_array();
	for (int found; (found = getopt_long(argc, argv, "h", options, NULL)) >= 0;) {
		if (found >= (int)ARRAY_SIZE(table)) {
			(void)fputs(found == 'v' ? "vmfork-sandboxd " VMFORK_VERSION "\n" : USAGE,
				    found == '?' ? stderr : stdout);
			exit(found == '?' ? EXIT_FAILURE : EXIT_SUCCESS);
		}
		if (apply(&table[found], optarg, err) < 0)
			return error_result(err);
	}
	if (optind < argc)
		return error_set(err, EINVAL, "%s is not an option: see --help", argv[optind]);
	return settings.token_file ? 0
				   : error_set(err, EINVAL, "give --token-file FILE: see --help");
}
