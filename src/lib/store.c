#include "lib/store.h"

#include <sys/epoll.h>

#include "base/util.h"
#include "lib/events.h"
#include "lib/request.h"
#include "wire/daemon_protocol.h"

static const char *nonempty_env(const char *name)
{
	const char *value = secure_getenv(name);
	return value && *value ? value : NULL;
}

static int find_dir(const char *given, char **dir, struct error *err)
{
	if (given && !*given)
		return error_set(err, EINVAL, "the store's path is empty: name a directory");
	if (given || (given = nonempty_env("VMFORK_STORE")))
		return path_make_absolute(given, dir, err);
	if (geteuid() == 0)
		return path_make_absolute("/var/lib/vmfork", dir, err);

	/* The XDG specification has a relative path ignored. */
	const char *data = nonempty_env("XDG_DATA_HOME");
	bool use_data = data && data[0] == '/';
	const char *base = use_data ? data : nonempty_env("HOME");
	if (!base)
		return error_set(err, EINVAL,
				 "there is no default store without HOME: "
				 "set VMFORK_STORE to a directory");

	char *text;
	if (asprintf(&text, "%s%s/vmfork", base, use_data ? "" : "/.local/share") < 0)
		return error_set(err, ENOMEM, "out of memory");
	auto_free char *path = text;
	return path_make_absolute(path, dir, err);
}

static int store_init(struct vmfork_store *store, const struct vmfork_open_options *given,
		      struct error *err)
{
	struct vmfork_open_options options;
	uint32_t known = VMFORK_OPEN_START_DAEMON | VMFORK_OPEN_CANCEL_ON_HANGUP;
	if (options_import(&options, sizeof(options), given, known, err) < 0 ||
	    find_dir(options.dir, &store->dir, err) < 0)
		return error_result(err);
	store->may_start = options.flags & VMFORK_OPEN_START_DAEMON;
	store->cancel_on_hangup = options.flags & VMFORK_OPEN_CANCEL_ON_HANGUP;
	store->timeout_ms = options.timeout_ms;

	char *socket_path;
	if (asprintf(&socket_path, "%s/%s", store->dir, DAEMON_SOCKET) < 0)
		return error_set(err, ENOMEM, "out of memory");
	store->socket_path = socket_path;

	store->epoll = epoll_create1(EPOLL_CLOEXEC);
	return store->epoll < 0 ? error_errno(err, "opening the store %s", store->dir) : 0;
}

int vmfork_open(const struct vmfork_open_options *options, struct vmfork_store **store,
		struct vmfork_error **error)
{
	struct vmfork_store *opened = malloc(sizeof(*opened));
	if (!opened)
		return error_raise(error, ENOMEM, "out of memory");
	*opened = (struct vmfork_store){ .owner = getpid(), .epoll = -1, .idle_connection = -1 };

	struct error err;
	if (store_init(opened, options, &err) < 0) {
		vmfork_close(opened);
		return error_export(&err, error);
	}
	*store = opened;
	return 0;
}

void vmfork_close(struct vmfork_store *store)
{
	if (!store)
		return;
	while (!LIST_EMPTY(&store->requests))
		vmfork_request_cancel(LIST_FIRST(&store->requests));
	events_orphan(store);
	vmfork_close(store->keeper);
	close_fd(&store->idle_connection);
	close_fd(&store->epoll);
	free(store->socket_path);
	free(store->dir);
	free(store);
}

const char *vmfork_store_dir(const struct vmfork_store *store)
{
	return store->dir;
}

const char *vmfork_store_socket(const struct vmfork_store *store)
{
	return store->socket_path;
}

int vmfork_fd(const struct vmfork_store *store)
{
	return store->epoll;
}

uint64_t vmfork_deadline(const struct vmfork_store *store)
{
	return MIN(request_first_deadline(store), events_deadline(store));
}
