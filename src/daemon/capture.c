#include "daemon/capture.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "base/bitmap.h"
#include "base/io.h"
#include "daemon/vmm_client.h"
#include "store/file_copy.h"

/* Pause once a round has had this little to copy, or once rounds have stopped getting shorter. */
#define SMALL_ROUND (256 * KIB)
#define MAX_ROUNDS 6

void capture_drop(struct capture *capture)
{
	close_fd(&capture->vmm);
	close_fd(&capture->state);
	close_fd(&capture->ram.source);
	close_fd(&capture->ram.target);
	close_fd(&capture->disk.source);
	close_fd(&capture->disk.target);
	close_fd(&capture->bitmap_fd);
	free(take_ptr(capture->bitmaps));
}

static int copy_file(int source_dir, int target_dir, const char *name, struct error *err)
{
	auto_fd int source = openat(source_dir, name, O_RDONLY | O_CLOEXEC);
	if (source < 0)
		return error_errno(err, "opening its %s", name);
	auto_fd int target = file_duplicate(source, target_dir, name, err);
	return target < 0 ? error_wrap(err, "copying its %s", name) : 0;
}

int capture_copy_files(const struct spec *spec, int source_dir, int target_dir, struct error *err)
{
	struct spec_files files = spec_files(spec);
	for (const char *const *name = files.names; *name; name++)
		if (copy_file(source_dir, target_dir, *name, err) < 0)
			return error_result(err);
	return 0;
}

static int open_pair(struct capture_file *file, int source_dir, int target_dir, const char *name,
		     struct error *err)
{
	if (file->size == 0)
		return 0;
	file->source = openat(source_dir, name, O_RDONLY | O_CLOEXEC);
	if (file->source < 0)
		return error_errno(err, "opening its %s", name);
	file->target = file_create(target_dir, name, file->size, err);
	return MIN(file->target, 0);
}

static uint64_t words(const struct capture_file *file)
{
	return bitmap_words(file->size, file->unit);
}

static size_t bitmaps_size(const struct capture *capture)
{
	return (words(&capture->ram) + words(&capture->disk)) * sizeof(uint64_t);
}

int capture_init(struct capture *capture, struct vm *vm, int target_dir, struct error *err)
{
	*capture = NO_CAPTURE;
	capture->vm = vm;
	capture->ram.size = vm->spec.memory;
	capture->ram.unit = DIRTY_RAM_UNIT;
	capture->disk.size = vm->spec.disk_size;
	capture->disk.unit = DIRTY_DISK_UNIT;

	auto_fd int dir = vm_open_dir(vm, err);
	if (dir < 0)
		return dir;

	/* The VMM turns on logging while the rest is prepared. */
	capture->vmm = vmm_connect(dir, err);
	if (capture->vmm < 0 ||
	    vmm_send(capture->vmm, &(struct vmm_call){ .request.op = VMM_TRACK }, err) < 0 ||
	    open_pair(&capture->ram, dir, target_dir, FILE_RAM, err) < 0 ||
	    open_pair(&capture->disk, dir, target_dir, FILE_DISK, err) < 0 ||
	    (vm->spec.own_kernel && copy_file(dir, target_dir, FILE_KERNEL, err) < 0) ||
	    (vm->spec.own_initrd && copy_file(dir, target_dir, FILE_INITRD, err) < 0))
		return error_result(err);

	capture->state = memfd_create("state", MFD_CLOEXEC);
	capture->bitmap_fd = memfd_create("dirty", MFD_CLOEXEC);
	capture->bitmaps =
		calloc(words(&capture->ram) + words(&capture->disk) + 1, sizeof(uint64_t));
	if (capture->state < 0 || capture->bitmap_fd < 0 || !capture->bitmaps)
		return error_errno(err, "preparing to copy it");
	capture->ram.dirty = capture->bitmaps;
	capture->disk.dirty = capture->bitmaps + words(&capture->ram);
	return 0;
}

static int patch_file(const struct capture_file *file, uint64_t *copied, struct error *err)
{
	uint64_t bits = DIV_ROUND_UP(file->size, file->unit);

	for (uint64_t first, end = 0; bitmap_next_run(file->dirty, bits, &first, &end);) {
		uint64_t offset = first * file->unit;
		uint64_t size = MIN(end * file->unit, file->size) - offset;
		if (file_patch(file->source, file->target, offset, size, err) < 0)
			return error_result(err);
		*copied += size;
	}
	return 0;
}

/* Asks with VMM_COLLECT or VMM_FREEZE what has been written, and copies that. */
static int copy_writes(struct capture *capture, enum vmm_op op, uint64_t *copied, struct error *err)
{
	struct vmm_call call = { .request.op = op };
	vmm_attach(&call, VMM_FD_DIRTY, capture->bitmap_fd);
	vmm_attach(&call, VMM_FD_STATE, op == VMM_FREEZE ? capture->state : -1);
	if (vmm_call(capture->vmm, &call, NULL, err) < 0)
		return error_result(err);
	if (pread_full(capture->bitmap_fd, capture->bitmaps, bitmaps_size(capture), 0) < 0)
		return error_errno(err, "reading what it has written");

	*copied = 0;
	if (patch_file(&capture->ram, copied, err) < 0)
		return error_wrap(err, "copying its memory");
	if (patch_file(&capture->disk, copied, err) < 0)
		return error_wrap(err, "copying its disk");
	return 0;
}

static int catch_up(struct capture *capture, struct error *err)
{
	uint64_t previous = UINT64_MAX;

	for (int round = 0; round < MAX_ROUNDS; round++) {
		uint64_t copied;
		if (copy_writes(capture, VMM_COLLECT, &copied, err) < 0)
			return error_result(err);
		if (copied <= SMALL_ROUND || copied > previous / 4 * 3)
			break;
		previous = copied;
	}
	return 0;
}

static int copy_the_rest_paused(struct capture *capture, struct error *err)
{
	uint64_t copied;
	struct vmm_reply reply;

	/* On failure, hanging up thaws the VM. */
	if (copy_writes(capture, VMM_FREEZE, &copied, err) < 0 ||
	    vmm_do(capture->vmm, VMM_THAW, &reply, err) < 0) {
		close_fd(&capture->vmm);
		return error_result(err);
	}
	capture->pause_ns = reply.frozen_ns;
	return 0;
}

int capture_run(struct capture *capture, const struct working_set *prefetch, struct phases *phases,
		struct error *err)
{
	bool reflink = capture->vm->daemon->store.reflink;

	if (vmm_receive(capture->vmm, NULL, err) < 0)
		return error_result(err);
	phase_end(phases, "prepare");

	if (capture->disk.size && file_fill(capture->disk.source, capture->disk.target,
					    reflink ? FILL_REFLINK : FILL_COPY, err) < 0)
		return error_wrap(err, "cloning its disk");
	phase_end(phases, "clone_disk");

	if (file_fill(capture->ram.source, capture->ram.target,
		      reflink ? FILL_REFLINK_COMPACT : FILL_COPY, err) < 0)
		return error_wrap(err, "cloning its memory");
	phase_end(phases, "clone_ram");

	/* Before patching, which would otherwise split these chunks into small folios. */
	if (prefetch) {
		working_set_prefetch(prefetch, capture->ram.target, capture->ram.size);
		phase_end(phases, "prefetch");
	}

	if (catch_up(capture, err) < 0)
		return error_result(err);
	phase_end(phases, "catch_up");

	if (copy_the_rest_paused(capture, err) < 0)
		return error_result(err);
	phase_end(phases, "pause");
	return 0;
}
