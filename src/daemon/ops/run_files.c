#include "daemon/ops/run_files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/io.h"
#include "daemon/vm/agent_client.h"
#include "daemon/vm/images.h"
#include "image/rootfs.h"
#include "store/file_copy.h"
#include "wire/file_tree.h"

#define SECTOR_SIZE 512
#define COPY_STALL_S 120

static int open_source(const struct run_files *files, const json_t *copy, struct error *err)
{
	return peer_open(files->peer, json_text(copy, "host"), "file to copy", err);
}

/* `what` is a kernel, an initrd or a disk. */
static int open_file(const struct run_files *files, const char *path, const char *what,
		     uint64_t most, struct error *err)
{
	struct stat status;
	auto_fd int fd = peer_open(files->peer, path, what, err);
	if (fd >= 0 &&
	    (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || (uint64_t)status.st_size > most))
		return error_set(err, EINVAL, "the %s %s is not a file of at most %ju GiB", what,
				 path, (uintmax_t)(most / GIB));
	return take_fd(&fd);
}

static int open_disk(const struct run_files *files, const json_t *disk, struct error *err)
{
	const char *path = json_text(disk, "path");
	auto_fd int fd = open_file(files, path, "disk", VM_MAX_DISK, err);
	if (fd >= 0 && lseek(fd, 0, SEEK_END) == 0)
		return error_set(err, EINVAL, "the disk %s is empty; size it with truncate", path);
	return take_fd(&fd);
}

static int check_each(const struct run_files *files, const json_t *list,
		      int (*open_one)(const struct run_files *, const json_t *, struct error *),
		      struct error *err)
{
	for (size_t i = 0; i < json_array_size(list); i++) {
		auto_fd int fd = open_one(files, json_array_get(list, i), err);
		if (fd < 0)
			return fd;
	}
	return 0;
}

int run_files_check(const struct run_files *files, struct error *err)
{
	if (check_each(files, files->copies, open_source, err) < 0)
		return error_result(err);
	return check_each(files, files->disks, open_disk, err);
}

/* The VM keeps its own copy, for the next start. */
static int place_boot_file(const struct run_files *files, const char *path, int dir,
			   const char *name, struct error *err)
{
	if (!path)
		return 0;
	auto_fd int source = open_file(files, path, name, VM_MAX_BOOT_FILE, err);
	if (source < 0)
		return source;
	auto_fd int copy = file_duplicate(source, dir, name, err);
	return copy < 0 ? error_wrap(err, "the %s %s", name, path) : 0;
}

static int place_root(const struct run_files *files, const struct spec *spec, int dir,
		      uint64_t *size, struct error *err)
{
	*size = roundup(files->disk_size, MIB);
	if (files->rootfs)
		return rootfs_make_disk(files->peer, files->rootfs, dir, FILE_DISK, size, err);
	if (!spec->image_id)
		return 0;
	auto_fd int source = images_open_disk(spec->image_id, size, err);
	auto_fd int disk = source < 0 ? source : file_duplicate(source, dir, FILE_DISK, err);
	return disk < 0 ? error_wrap(err, "the image %s", spec->image) : 0;
}

/* Adds the next disk, whose file is in place, to `disks`. Its last sector is made whole. */
static int list_disk(json_t *disks, int dir, bool read_only, struct error *err)
{
	const char *name = disk_name(json_array_size(disks) + 1);
	auto_fd int fd = openat(dir, name, O_WRONLY | O_CLOEXEC);
	off_t end = lseek(fd, 0, SEEK_END), size = roundup(end, SECTOR_SIZE);
	if (end < 0 || (size != end && ftruncate(fd, size) < 0))
		return error_errno(err, "sizing its %s", name);
	json_array_append_new(
		disks, json_pack("{sI sb}", "size", (json_int_t)size, "read_only", read_only));
	return 0;
}

static int place_disk(const struct run_files *files, const json_t *disk, int dir, json_t *disks,
		      struct error *err)
{
	auto_fd int source = open_disk(files, disk, err);
	if (source < 0)
		return source;
	auto_fd int copy = file_duplicate(source, dir, disk_name(json_array_size(disks) + 1), err);
	if (copy < 0)
		return error_wrap(err, "the disk %s", json_text(disk, "path"));
	return list_disk(disks, dir, json_is_true(json_object_get(disk, "read_only")), err);
}

int run_files_place(const struct run_files *files, struct launch *launch, struct error *err)
{
	uint64_t size;
	if (place_boot_file(files, files->kernel, launch->dir, FILE_KERNEL, err) < 0 ||
	    place_boot_file(files, files->initrd, launch->dir, FILE_INITRD, err) < 0 ||
	    place_root(files, &launch->spec, launch->dir, &size, err) < 0)
		return error_result(err);

	auto_json json_t *json = json_copy(launch->spec.json);
	json_t *disks = json_array();
	json_object_set_new(json, "disk_size", json_integer((json_int_t)size));
	json_object_set_new(json, "disks", disks);
	for (size_t i = 0; i < json_array_size(files->disks); i++)
		if (place_disk(files, json_array_get(files->disks, i), launch->dir, disks, err) < 0)
			return error_result(err);
	return spec_replace(&launch->spec, json, err);
}

struct sending {
	int stream;
	int source;
	const char *path;
	struct error *err;
};

static int send_source(void *context)
{
	const struct sending *sending = context;
	return file_tree_send_open(sending->stream, sending->source, sending->path, sending->err);
}

static int copy_in(const struct run_files *files, const struct launch *launch, const json_t *copy,
		   struct error *err)
{
	auto_fd int source = open_source(files, copy, err);
	if (source < 0)
		return source;

	auto_frame struct frame request = frame_request(AGENT_PUT);
	frame_add(&request, "path", "%s", json_text(copy, "guest"));
	frame_add(&request, "parents", "1");
	if (launch->spec.user)
		frame_add(&request, "user", "%s", launch->spec.user);
	auto_fd int stream = agent_request(launch->vmm, &request, NULL, err);
	if (stream < 0)
		return stream;

	limit_stalls(stream, COPY_STALL_S * UINT64_C(1000));
	error_format(err, EPERM, "the daemon cannot take the client's rights");
	struct sending sending = { stream, source, json_text(copy, "host"), err };
	operation_guard(stream);
	int result = peer_do(files->peer, send_source, &sending);
	operation_guard(-1);

	/* A large copy does not count against the deadline. */
	operation_restart_deadline();
	return result < 0 ? error_result(err) : 0;
}

int run_files_copy_in(const struct run_files *files, struct launch *launch, struct error *err)
{
	for (size_t i = 0; i < json_array_size(files->copies); i++) {
		const json_t *copy = json_array_get(files->copies, i);
		if (copy_in(files, launch, copy, err) < 0)
			return error_wrap(err, "copying %s to %s", json_text(copy, "host"),
					  json_text(copy, "guest"));
	}
	return 0;
}
