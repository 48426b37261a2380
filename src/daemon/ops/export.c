/* Writes a snapshot to one file, with flat RAM, and makes a snapshot from such a file. */
#include "base/peer_output.h"
#include "daemon/ops/ops.h"
#include "daemon/ops/portable.h"
#include "snapshot/state.h"
#include "store/archive.h"
#include "store/file_copy.h"

static int add_ram(struct archive *archive, const struct frozen *frozen, struct error *err)
{
	if (frozen->map.count == 0)
		return archive_add(archive, frozen->base, err);

	auto_staging struct staging staging = NO_STAGING;
	if (staging_create(&staging, &host.store, err) < 0)
		return error_result(err);
	auto_fd int flat = file_create_scattered(staging.dir, FILE_RAM, frozen->size, err);
	if (flat < 0 || frozen_flatten(frozen, flat, NULL, err) < 0)
		return error_result(err);
	return archive_add(archive, flat, err);
}

static int export(const struct snapshot *snapshot, int fd, struct error *err)
{
	auto_archive struct archive archive = { 0 };
	auto_frozen struct frozen frozen = NO_FROZEN;
	auto_json json_t *origin = portable_origin(snapshot->record);
	auto_free char *text = json_dumps(origin, JSON_COMPACT);
	if (!text)
		return error_set(err, EBADMSG, "its description is incomplete");

	bool has_ram = !snapshot->is_stopped;
	auto_fd int state = has_ram ? snapshot_check(snapshot, &frozen, err) : -1;
	if ((has_ram && state < 0) || archive_create(&archive, fd, cancel_fd, text, err) < 0 ||
	    (has_ram &&
	     (archive_add(&archive, state, err) < 0 || add_ram(&archive, &frozen, err) < 0)))
		return error_result(err);
	if (mounts_have_folders(snapshot->spec.mounts))
		operation_warn("the export has none of the files of its shared folders");

	struct spec_files files = spec_files(&snapshot->spec);
	for (const char *const *name = files.names; *name; name++) {
		auto_fd int file = snapshot_open_file(snapshot, *name, err);
		if (file < 0)
			return snapshot_blame(snapshot, err);
		if (archive_add(&archive, file, err) < 0)
			return error_result(err);
	}
	return archive_end(&archive, err);
}

int op_export(const struct snapshot_options *options, uint64_t *size, struct error *err)
{
	const char *name = options->name, *path = options->path;
	auto_snapshot struct snapshot snapshot = NO_SNAPSHOT;
	auto_peer_output struct peer_output output = NO_PEER_OUTPUT;

	if (snapshot_open(&snapshot, name, err) < 0)
		return error_result(err);
	if (peer_output_open(&output, options->peer, path, err) < 0 ||
	    export(&snapshot, output.fd, err) < 0 || peer_output_commit(&output, err) < 0)
		return error_wrap(err, "cannot export %s to %s", name, path);
	*size = (uint64_t)lseek(output.fd, 0, SEEK_END);
	return 0;
}

static int extract(struct archive *archive, const struct spec *spec, const struct staging *staging,
		   bool has_ram, struct error *err)
{
	const struct store *store = staging->store;
	if (has_ram && (archive_extract(archive, store, staging->dir, FILE_STATE, 0, STATE_MAX_SIZE,
					err) < 0 ||
			archive_extract(archive, store, staging->dir, FILE_RAM, spec->memory,
					spec->memory, err) < 0))
		return error_result(err);

	struct spec_files files = spec_files(spec);
	for (size_t i = 0; files.names[i]; i++) {
		uint64_t size = files.sizes[i];
		if (archive_extract(archive, store, staging->dir, files.names[i], size,
				    size ? size : VM_MAX_BOOT_FILE, err) < 0)
			return error_result(err);
	}
	return archive_check_end(archive, err);
}

static int import(int fd, const struct snapshot_options *options, struct error *err)
{
	auto_archive struct archive archive = { 0 };
	auto_free char *text = archive_open(&archive, fd, cancel_fd, err);
	if (!text)
		return error_result(err);

	auto_json json_t *described = json_loads(text, 0, NULL);
	auto_arrival struct arrival arrival = NO_ARRIVAL;
	if (arrival_begin(&arrival, described, err) < 0 ||
	    extract(&archive, &arrival.spec, &arrival.staging, arrival.has_ram, err) < 0)
		return error_result(err);

	if (options->key)
		json_object_set_new(arrival.origin, "key", json_string(options->key));
	return arrival_seal(&arrival, err) ?: snapshot_commit(&arrival.staging, options->name, err);
}

int op_import(const struct snapshot_options *options, struct error *err)
{
	if (snapshot_check_name(options->name, err) < 0)
		return error_result(err);
	auto_fd int fd = peer_open(options->peer, options->path, "export", err);
	if (fd < 0)
		return fd;
	return import(fd, options, err) < 0 ? error_wrap(err, "cannot import %s", options->path)
					    : 0;
}
