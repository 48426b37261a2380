#include "daemon/api/pull.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/file_replace.h"
#include "daemon/host/host.h"
#include "daemon/host/pulls.h"
#include "image/disk.h"
#include "service/name_lock.h"
#include "store/file_copy.h"

static int convert(const struct fetch *fetch, struct staging *staging, struct error *err)
{
	char converter[PATH_MAX];
	(void)snprintf(converter, sizeof(converter), "%s/" PROGRAM_CONVERT, host.program_dir);

	auto_fd int disk = file_create_scattered(staging->dir, FILE_DISK, 0, err);
	if (disk < 0 || image_disk_convert(converter, fetch, disk, err) < 0 ||
	    store_sync_files(staging->dir, err) < 0 ||
	    file_replace(staging->dir, FILE_IMAGE_CONFIG, fetch->config_text, true, err) < 0 ||
	    staging_commit(staging, host.store.images, fetch->id.text, err) < 0)
		return error_result(err);
	return fsync(host.store.images) < 0 ? error_errno(err, "syncing the store") : 0;
}

/* Returns whether it was new. A registry is first asked for the id, to spare the download. */
static int fetch_and_convert(const struct call *call, const struct image_ref *ref,
			     struct image *image, struct error *err)
{
	const struct store *store = &host.store;
	auto_staging struct staging scratch = NO_STAGING;
	auto_staging struct staging made = NO_STAGING;
	if (staging_create(&scratch, store, err) < 0 || skopeo_lend(&scratch, call->peer, err) < 0)
		return error_result(err);

	auto_free const char **env = call_registry_env(call);
	auto_fetch struct fetch fetch = { { call->peer, &call->socket, env, ref,
					    param_flag(call, "insecure"), &scratch } };
	auto_pull struct pull pull = { ref->name };

	pull_begin_phase(&pull, "fetching", &scratch);
	if ((!ref->file[0] && fetch_config(&fetch, err) < 0) ||
	    (!images_have(fetch.id.text) && fetch_image(&fetch, err) < 0))
		return error_result(err);

	image->id = fetch.id;
	auto_name_lock struct name_lock lock = name_lock_take(IMAGE_LOCK, image->id.text);
	if (images_have(image->id.text))
		return false;
	if (staging_create(&made, store, err) < 0)
		return error_result(err);
	pull_begin_phase(&pull, "converting", &made);
	return convert(&fetch, &made, err) < 0 ? error_result(err) : true;
}

static int take_stamp(const struct peer *peer, const struct image_ref *ref, struct image *image,
		      struct error *err)
{
	struct stat status;
	if (!ref->file[0])
		return 0;
	auto_fd int fd = peer_open(peer, ref->file, "image", err);
	if (fd < 0 || fstat(fd, &status) < 0)
		return error_result(err);
	(void)snprintf(image->stamp, sizeof(image->stamp), "%jx-%jx-%jx.%lx",
		       (uintmax_t)status.st_ino, (uintmax_t)status.st_size,
		       (uintmax_t)status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
	return 0;
}

/* A file that has changed is read again. One that has gone leaves its image good. */
static bool is_current(const struct peer *peer, const struct image_ref *ref,
		       const struct image *image)
{
	struct error ignored;
	struct image now = { 0 };
	return take_stamp(peer, ref, &now, &ignored) < 0 || strcmp(now.stamp, image->stamp) == 0;
}

static int name_by_tag(const struct call *call, struct image *image, struct error *err)
{
	return param(call, "tag") ? images_set_tag(image, param_text(call, "tag"), err) : 0;
}

static int pull(const struct call *call, const struct image_ref *ref, struct image *image,
		struct error *err)
{
	*image = (struct image){ 0 };
	copy_text(image->name, ref->name);
	auto_fd int converter = host_open_program(PROGRAM_CONVERT, err);
	if (converter < 0 || take_stamp(call->peer, ref, image, err) < 0 ||
	    name_by_tag(call, image, err) < 0)
		return error_result(err);

	int is_new = fetch_and_convert(call, ref, image, err);
	return is_new < 0 || images_name(image, err) < 0 ? error_result(err) : is_new;
}

/* Returns whether the store has an image that `policy` accepts. */
static int find_local(const struct call *call, const char *policy, const struct image_ref *ref,
		      struct image *image, struct error *err)
{
	if (strcmp(policy, "always") == 0)
		return false;
	int found = images_find(param_text(call, "image"), image, err);
	if (strcmp(policy, "never") == 0 || (found < 0 && found != -ENOENT))
		return found ?: true;
	return found == 0 && is_current(call->peer, ref, image);
}

int pull_image(const struct call *call, const char *policy, struct image *image, struct error *err)
{
	struct image_ref ref;
	auto_name_lock struct name_lock lock = { 0 };
	if (image_ref_parse(&ref, param_text(call, "image"), false, err) < 0)
		return error_result(err);
	policy = param_text(call, "pull") ?: policy;

	/* A call that needs no pull does not wait for another's. */
	int found = find_local(call, policy, &ref, image, err);
	if (found == false) {
		lock = name_lock_take("pull %s", ref.name);
		found = find_local(call, policy, &ref, image, err);
	}
	if (found == false) {
		int result = pull(call, &ref, image, err);
		return result < 0 ? error_wrap(err, "cannot pull %s", ref.name) : result;
	}
	if (found < 0 || !param(call, "tag"))
		return MIN(found, 0);
	return name_by_tag(call, image, err) < 0 ? error_result(err) : images_name(image, err);
}
