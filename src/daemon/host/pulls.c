#include "daemon/host/pulls.h"

#include <fcntl.h>

#include "base/thread.h"
#include "daemon/host/host.h"
#include "store/file_usage.h"

static LIST_HEAD(, pull) pulls;
static pthread_mutex_t pulls_lock = PTHREAD_MUTEX_INITIALIZER;

void pull_begin_phase(struct pull *pull, const char *phase, const struct staging *dir)
{
	hold(&pulls_lock);
	if (!pull->phase)
		LIST_INSERT_HEAD(&pulls, pull, link);
	pull->phase = phase;
	copy_text(pull->dir, dir->name);
}

void pull_end(struct pull *pull)
{
	hold(&pulls_lock);
	if (pull->phase)
		LIST_REMOVE(pull, link);
}

json_t *pulls_describe(void)
{
	const struct pull *pull;
	json_t *list = json_array();

	pthread_mutex_lock(&pulls_lock);
	LIST_FOREACH (pull, &pulls, link)
		json_array_append_new(list, json_pack("{ss ss ss}", "image", pull->name, "phase",
						      pull->phase, "bytes", pull->dir));
	pthread_mutex_unlock(&pulls_lock);

	/* Until here `bytes` names the directory, which is measured without the lock. */
	for (size_t i = 0; i < json_array_size(list); i++) {
		json_t *each = json_array_get(list, i);
		auto_fd int dir = openat(host.store.tmp, json_text(each, "bytes"),
					 O_RDONLY | O_DIRECTORY | O_CLOEXEC);
		json_object_set_new(each, "bytes",
				    json_integer(dir < 0 ? 0 : (json_int_t)tree_usage(dir)));
	}
	return list;
}
