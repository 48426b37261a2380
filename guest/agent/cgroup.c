#include "cgroup.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/util.h"
#include "loop.h"
#include "support.h"

#define PARENT "vmfork"

struct cgroup {
	char path[32];
	int dir;
	struct watch events;
};

/* Held open, so that commands still start after the guest has mounted something over it. */
static int hierarchy = -1;

int cgroups_init(struct error *err)
{
	hierarchy = open(CGROUP_MOUNT, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return hierarchy < 0 ? error_errno(err, "cannot open " CGROUP_MOUNT) : 0;
}

static void remove_group(struct cgroup *cgroup)
{
	(void)unlinkat(hierarchy, cgroup->path, AT_REMOVEDIR);
	watch_close(&cgroup->events);
	close_fd(&cgroup->dir);
	free(cgroup);
}

static void on_events(void *owner)
{
	struct cgroup *cgroup = owner;
	char events[128] = "";

	if (pread(cgroup->events.fd, events, sizeof(events) - 1, 0) < 0 ||
	    !strstr(events, "populated 1"))
		remove_group(cgroup);
}

struct cgroup *cgroup_new(struct error *err)
{
	static uint64_t count;
	struct cgroup *cgroup = allocate(sizeof(*cgroup));
	(void)snprintf(cgroup->path, sizeof(cgroup->path), PARENT "/%" PRIu64, ++count);
	cgroup->events = (struct watch){ -1, on_events, cgroup };
	cgroup->dir = -1;

	/* Each time, since an init system may prune it while it is empty. */
	(void)mkdirat(hierarchy, PARENT, 0755);
	if (mkdirat(hierarchy, cgroup->path, 0755) == 0)
		cgroup->dir = openat(hierarchy, cgroup->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (cgroup->dir >= 0)
		return cgroup;

	error_format_errno(err, "cannot create " CGROUP_MOUNT "/%s in the guest", cgroup->path);
	remove_group(cgroup);
	return NULL;
}

int cgroup_fd(const struct cgroup *cgroup)
{
	return cgroup->dir;
}

void cgroup_kill(const struct cgroup *cgroup)
{
	(void)write_setting(cgroup->dir, "cgroup.kill", "1");
}

void cgroup_release(struct cgroup *cgroup)
{
	cgroup->events.fd = openat(cgroup->dir, "cgroup.events", O_RDONLY | O_CLOEXEC);
	watch_set(&cgroup->events, EPOLLPRI);
	on_events(cgroup);
}

void cgroup_freeze_init(void)
{
	(void)mkdirat(hierarchy, PARENT, 0755);
	(void)mkdirat(hierarchy, PARENT "/init", 0755);
	if (write_setting(hierarchy, PARENT "/init/cgroup.freeze", "1") == 0)
		(void)write_setting(hierarchy, PARENT "/init/cgroup.procs", "1");
}
