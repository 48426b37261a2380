/* vmfork-sandboxd: sandboxes over HTTP. It can exit at any time, and they run on. */
#include <getopt.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/address.h"
#include "base/units.h"
#include "sandbox/channel.h"
#include "sandbox/leases.h"
#include "sandbox/listen.h"
#include "sandbox/pool.h"
#include "sandbox/preview.h"
#include "sandbox/reconcile.h"
#include "sandbox/routes.h"
#include "sandbox/templates.h"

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

/* For the requests that are under way at an exit, and then for their refusals to be sent. */
#define GRACE_NS (5 * NS_PER_S)
#define MAX_DURATION_MS 86400000

struct settings settings = {
	.pool_cap = 64, .pool_budget = 256, .probe_interval_ms = 30000, .client_timeout_ms = 60000
};

static const struct option options[] = {
	{ "listen", required_argument, NULL, 'l' },
	{ "token-file", required_argument, NULL, 't' },
	{ "store", required_argument, NULL, 's' },
	{ "state", required_argument, NULL, 'S' },
	{ "sources", required_argument, NULL, 'o' },
	{ "allow", required_argument, NULL, 'a' },
	{ "preview-url", required_argument, NULL, 'u' },
	{ "pool-cap", required_argument, NULL, 'c' },
	{ "pool-budget", required_argument, NULL, 'b' },
	{ "probe-interval", required_argument, NULL, 'p' },
	{ "client-timeout", required_argument, NULL, 'T' },
	{ "help", no_argument, NULL, 'h' },
	{ "version", no_argument, NULL, 'v' },
	{ 0 },
};

static const char *address;

static const char *add_source(const char *given)
{
	auto_free char *path = realpath(given, NULL);
	if (!path)
		return "cannot be found";
	settings.sources = settings.sources ?: json_array();
	json_array_append_new(settings.sources, json_string_nocheck(path));
	return NULL;
}

static const char *parse_interval(const char *text, uint64_t *ms)
{
	return parse_duration(text, ms)
		       ?: *ms == 0 || *ms > MAX_DURATION_MS ? "is not from 1ms to 24h"
							    : NULL;
}

/* Returns what is wrong with the value, or NULL. */
static const char *apply_option(int letter, const char *value)
{
	switch (letter) {
	case 'l':
		address = value;
		return NULL;
	case 't':
		settings.token_file = value;
		return NULL;
	case 's':
		settings.store = value;
		return NULL;
	case 'S':
		settings.state = value;
		return NULL;
	case 'o':
		return add_source(value);
	case 'a':
		json_array_append_new(settings.allow, json_string(value));
		return destination_parse(value, &(struct destination){ 0 }, &(struct error){ 0 }) <
				       0
			       ? "is not CIDR[:PORT[/udp]]"
			       : NULL;
	case 'u':
		settings.preview_url = value;
		return strstr(value, PREVIEW_PLACEHOLDER) ? NULL : "lacks " PREVIEW_PLACEHOLDER;
	case 'c':
		return parse_count(value, &settings.pool_cap);
	case 'b':
		return parse_count(value, &settings.pool_budget);
	case 'p':
		return parse_interval(value, &settings.probe_interval_ms);
	case 'T':
		return parse_interval(value, &settings.client_timeout_ms);
	case 'v':
		puts("vmfork-sandboxd " VMFORK_VERSION);
		exit(EXIT_SUCCESS);
	default:
		(void)fputs(USAGE, letter == 'h' ? stdout : stderr);
		exit(letter == 'h' ? EXIT_SUCCESS : EXIT_FAILURE);
	}
}

static int parse_options(int argc, char **argv, struct error *err)
{
	settings.allow = json_array();
	for (int letter, index = 0;
	     (letter = getopt_long(argc, argv, "h", options, &index)) >= 0;) {
		const char *problem = apply_option(letter, optarg);
		if (problem)
			return error_set(err, EINVAL, "--%s: \"%s\" %s", options[index].name,
					 optarg, problem);
	}
	if (optind < argc)
		return error_set(err, EINVAL, "%s is not an option: see --help", argv[optind]);
	return settings.token_file ? 0
				   : error_set(err, EINVAL, "give --token-file FILE: see --help");
}

static void *allocate(size_t size)
{
	return allocated(malloc(size));
}

/* The signals are left for main() to wait for. */
static void prepare_process(sigset_t *signals)
{
	struct rlimit files;
	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	umask(0077);
	json_set_alloc_funcs(allocate, free);

	(void)signal(SIGPIPE, SIG_IGN);
	sigemptyset(signals);
	sigaddset(signals, SIGHUP);
	sigaddset(signals, SIGINT);
	sigaddset(signals, SIGTERM);
	sigprocmask(SIG_BLOCK, signals, NULL);
}

/* The first call starts the daemon, which makes the store. One that is restarting will be back. */
static int open_store(struct error *err)
{
	struct vmfork_open_options wanted = { sizeof(wanted), 0, settings.store };
	struct vmfork_error *error = NULL;
	struct vmfork_store *store;
	static struct bytes state;

	if (backend_check(vmfork_open(&wanted, &store, &error), &error, err) < 0)
		return error_result(err);
	settings.store = allocated(strdup(vmfork_store_dir(store)));
	vmfork_close(store);
	if (backend_do("version", NULL, err) < 0) {
		if (!backend_is_away(err) && err->code != ECONNRESET)
			return error_result(err);
		daemon_log("%s", err->message);
	}

	bytes_format(&state, "%s/sandboxd", settings.store);
	settings.state = settings.state ?: state.data;
	return state_open(settings.state, err);
}

static int start(struct error *err)
{
	auto_bytes struct bytes bound = { 0 };
	int listener;

	if (tenants_load(settings.token_file, err) < 0 ||
	    (listener = listen_on(address, &bound, err)) < 0 || open_store(err) < 0 ||
	    channels_init(err) < 0 || leases_load(err) < 0 || templates_load(err) < 0 ||
	    pools_start(err) < 0 || reconcile_start(err) < 0 ||
	    http_start(listener, routes_find, err) < 0)
		return error_result(err);

	daemon_log_fields("info", json_pack("{ss so}", "message", "listening", "address",
					    json_printable(bound.data)));
	return 0;
}

int main(int argc, char **argv)
{
	struct error err;
	sigset_t signals;

	prepare_process(&signals);
	if (parse_options(argc, argv, &err) < 0 || start(&err) < 0) {
		(void)fprintf(stderr, "vmfork-sandboxd: %s\n", err.message);
		_exit(EXIT_FAILURE);
	}

	while (TEMP_FAILURE_RETRY(sigwaitinfo(&signals, NULL)) == SIGHUP) {
		if (tenants_load(settings.token_file, &err) < 0)
			daemon_log("the tokens stay as they were: %s", err.message);
		else
			daemon_log_fields("info", json_pack("{ss}", "message", "read the tokens"));
	}

	if (!http_drain(now_ns() + GRACE_NS)) {
		channels_interrupt();
		http_drain(now_ns() + GRACE_NS);
	}
	daemon_log_fields("info", json_pack("{ss}", "message", "exiting"));
	_exit(EXIT_SUCCESS);
}
