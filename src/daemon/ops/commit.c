/* Makes an image of a VM's root disk, or of a root file system on the host. */
#include "base/file_replace.h"
#include "daemon/ops/ops.h"
#include "daemon/ops/scratch.h"
#include "daemon/vm/images.h"
#include "image/disk.h"
#include "image/rootfs.h"
#include "service/allocated.h"
#include "store/file_copy.h"

/* The spec's command began as the image's entrypoint and then its command. */
static void set_command(json_t *process, const json_t *words)
{
	const json_t *entrypoint = json_object_get(process, "Entrypoint");
	json_t *command = json_array();
	size_t skipped = json_array_size(entrypoint);

	for (size_t i = 0; i < skipped; i++)
		if (!json_equal(json_array_get(entrypoint, i), json_array_get(words, i)))
			skipped = 0;
	for (size_t i = skipped; i < json_array_size(words); i++)
		json_array_append(command, json_array_get(words, i));
	if (!skipped)
		json_object_del(process, "Entrypoint");
	json_object_set_new(process, "Cmd", command);
}

/* The VM's id and the time make the image's id a new one. */
static char *make_config(const struct vm *vm)
{
	const struct spec *spec = &vm->spec;
	auto_json json_t *base =
		spec->image_id ? images_read_config(spec->image_id, &(struct error){ 0 }) : NULL;
	json_t *process = json_copy(json_object_get(base, "config")) ?: json_object();
	uint64_t now = clock_ns(CLOCK_REALTIME);

	set_command(process, spec->command);
	json_object_update_new(process, json_pack("{sO? ss? ss?}", "Env", spec->env, "User",
						  spec->user, "WorkingDir", spec->workdir));
	auto_json json_t *config =
		json_pack("{ss so so so}", "os", "linux", "created", json_timestamp(now), "comment",
			  json_sprintf("%s at %ju", vm->id, (uintmax_t)now), "config", process);
	return json_dumps(config, JSON_COMPACT);
}

static int copy_disk(struct vm *vm, int target_dir, struct error *err)
{
	auto_scratch struct launch scratch = NO_LAUNCH;
	auto_fd int vmm = -1, dir = vm_open_dir(vm, err);
	if (dir < 0 || op_reach_files(vm, &scratch, &vmm, err) < 0)
		return error_result(err);

	auto_frame struct frame request = frame_request(AGENT_FREEZE);
	auto_fd int frozen = agent_request(vmm, &request, NULL, err);
	return frozen < 0 ? frozen
			  : file_copy_named(scratch.vm ? scratch.dir : dir, target_dir, FILE_DISK,
					    err);
}

static int add_image(struct staging *staging, const char *config, struct image *image,
		     struct error *err)
{
	image->id = sha256_of(config, strlen(config));
	if (store_sync_files(staging->dir, err) < 0 ||
	    file_replace(staging->dir, FILE_IMAGE_CONFIG, config, true, err) < 0 ||
	    staging_commit(staging, host.store.images, image->id.text, err) < 0)
		return error_result(err);
	return images_name(image, err);
}

int op_commit(struct vm *vm, struct image *image, struct error *err)
{
	auto_staging struct staging staging = NO_STAGING;
	auto_free char *config = make_config(vm);

	if (!config || staging_create(&staging, &host.store, err) < 0 ||
	    copy_disk(vm, staging.dir, err) < 0)
		return error_wrap(err, "cannot commit %s", vm->name);

	auto_fd int disk = openat(staging.dir, FILE_DISK, O_RDWR | O_CLOEXEC);
	if (image_disk_check(disk, err) < 0 || add_image(&staging, config, image, err) < 0)
		return error_wrap(err, "cannot commit %s", vm->name);
	return 0;
}

int op_import_image(const struct run_files *files, struct image *image, struct error *err)
{
	auto_staging struct staging staging = NO_STAGING;
	if (staging_create(&staging, &host.store, err) < 0 ||
	    rootfs_make_disk(files->peer, files->rootfs, staging.dir, FILE_DISK, &(uint64_t){ 0 },
			     err) < 0)
		return error_result(err);

	/* The staging directory's random name makes the image's id a new one. */
	auto_json json_t *json = json_pack("{ss so ss s{}}", "os", "linux", "created",
					   json_timestamp(clock_ns(CLOCK_REALTIME)), "comment",
					   staging.name, "config");
	auto_free char *config = allocated(json_dumps(json, JSON_COMPACT));
	return add_image(&staging, config, image, err);
}
