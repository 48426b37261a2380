#include "volumes.h"

#include <limits.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/util.h"
#include "root.h"

#define HOMES VOLUMES_DIR "/.volumes"

struct volume {
	char home[sizeof(HOMES) + NAME_MAX];
	const char *path;
};

static int by_path(const void *a, const void *b)
{
	return strcmp(((const struct volume *)a)->path, ((const struct volume *)b)->path);
}

static int make_home(const struct volume *volume)
{
	if (access(volume->home, F_OK) == 0)
		return 0;

	/* Resolved in the root, since the copy's absolute links would lead out of it. */
	auto_free char *resolved = realpath(volume->path, NULL);
	char original[sizeof(VOLUMES_DIR) + PATH_MAX];
	struct stat status;
	(void)snprintf(original, sizeof(original), VOLUMES_DIR "%s", resolved ? resolved : "");
	if (resolved && lstat(original, &status) == 0 && S_ISDIR(status.st_mode))
		return rename(original, volume->home);
	return ensure_directory(volume->home, 0755);
}

static int mount_all(const struct volume *volumes, size_t count, struct error *err)
{
	/* One that is inside another is taken out of that first, and mounted after it. */
	for (size_t i = count; i-- > 0;)
		if (make_home(&volumes[i]) < 0)
			return error_errno(err, "cannot make the volume for %s", volumes[i].path);
	for (size_t i = 0; i < count; i++)
		if (ensure_directories(volumes[i].path) < 0 ||
		    mount(volumes[i].home, volumes[i].path, NULL, MS_BIND, NULL) < 0)
			return error_errno(err, "cannot mount a volume on %s", volumes[i].path);
	return 0;
}

int volumes_mount(const struct frame *request, struct error *err)
{
	size_t count = 0;
	auto_free struct volume *volumes = NULL;

	for (const char *text = NULL; (text = frame_next(request, "volume", text)); count++) {
		int length = (int)strcspn(text, ":");
		volumes = reallocate(volumes, (count + 1) * sizeof(*volumes));
		(void)snprintf(volumes[count].home, sizeof(volumes->home), HOMES "/%.*s", length,
			       text);
		volumes[count].path = text + length + (text[length] == ':');
	}
	if (count == 0)
		return 0;

	if (ensure_directories(VOLUMES_DIR) < 0 ||
	    mount(request_text(request, "volume_disk"), VOLUMES_DIR, "ext4", 0, EXT4_OPTIONS) < 0 ||
	    ensure_directory(HOMES, 0700) < 0)
		return error_errno(err, "cannot mount the disk of the volumes");
	qsort(volumes, count, sizeof(*volumes), by_path);
	return mount_all(volumes, count, err);
}
