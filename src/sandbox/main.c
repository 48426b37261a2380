/* vmfork-sandboxd: sandboxes over HTTP. It can exit at any time, and they run on. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "sandbox/model/pool.h"
#include "sandbox/model/reconcile.h"
#include "sandbox/routes/routes.h"
#include "sandbox/util/channel.h"

/* For the requests that are under way at an exit, and then for their refusals to be sent. */
#define GRACE_NS (5 * NS_PER_S)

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
	struct vmfork_store *store;

	backend_may_start_daemon = true;
	if (backend_open(0, &store, err) < 0)
		return error_result(err);
	settings.store = allocated(strdup(vmfork_store_dir(store)));
	vmfork_close(store);
	if (backend_do("version", NULL, err) < 0) {
		if (!backend_is_restarting(err))
			return error_result(err);
		daemon_log("%s", err->message);
	}
	backend_may_start_daemon = false;

	settings.state = settings.state ?: text_format("%s/sandboxd", settings.store);
	return state_open(settings.state, err);
}

static int start(struct error *err)
{
	auto_bytes struct bytes bound = { 0 };
	int listener;

	if (tenants_load(settings.token_file, err) < 0 ||
	    (listener = listen_on(settings.listen, &bound, err)) < 0 || open_store(err) < 0 ||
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
	if (settings_parse(argc, argv, &err) < 0 || start(&err) < 0) {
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
