#include "image/disk.h"

#include "base/util.h"
#include "convert/limits.h"
#include "image/config.h"
#include "image/rootfs.h"

int image_disk_convert(const char *converter, const struct fetch *fetch, int disk,
		       struct error *err)
{
	_Static_assert(IMAGE_MAX_LAYERS < SPAWN_MAX_FDS, "each layer is a descriptor");
	const json_t *diff_ids = image_config_diff_ids(fetch->config);
	const char *argv[IMAGE_MAX_LAYERS + 2] = { converter };
	int fds[IMAGE_MAX_LAYERS + 1] = { disk };

	for (size_t i = 0; i < fetch->layer_count; i++) {
		argv[i + 1] = sha256_hex(json_string_value(json_array_get(diff_ids, i)));
		fds[i + 1] = fetch->layers[i];
	}

	/* It gives up root itself, since nobody else may be able to reach the program. */
	struct tool tool = { argv, .fds = fds, .fd_count = fetch->layer_count + 1,
			     .client = fetch->skopeo.client };
	if (tool_run(&(struct peer){ geteuid() }, &tool, err) == 0)
		return 0;
	if (err->code == EINVAL)
		err->code = EBADMSG;
	return error_result(err);
}

static const struct peer *least_user(void)
{
	static const struct peer nobody = { NOBODY, NOBODY }, self;
	return geteuid() == 0 ? &nobody : &self;
}

int image_disk_grow(int disk, uint64_t size, struct error *err)
{
	return rootfs_grow(least_user(), disk, size, err);
}

int image_disk_check(int disk, struct error *err)
{
	return rootfs_check(least_user(), disk, err);
}

char *image_disk_list(int disk, const char *directory, struct error *err)
{
	return rootfs_list(least_user(), disk, directory, err);
}
