#include "daemon/capture.h"

#include <fcntl.h>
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
	ram_capture_drop(&capture->ram);
	close_fd(&capture->disk_source);
	close_fd(&capture->disk_target);
	close_fd(&capture->bitmap_fd);
	free(take_ptr(capture->bitmaps));
}

static uint64_t ram_words(const struct capture *capture)
{
	return bitmap_words(capture->vm->spec.memory, RAM_PAGE);
}

static uint64_t disk_words(const struct capture *capture)
{
	return bitmap_words(capture->vm->spec.disk_size, DIRTY_DISK_UNIT);
}

static int prepare_files(struct capture *capture, int dir, int target_dir, struct error *err)
{
	const struct spec *spec = &capture->vm->spec;

	if (spec_link_boot_files(spec, dir, target_dir, err) < 0)
		return error_result(err);
	if (!spec->disk_size)
		return 0;
	capture->disk_source = openat(dir, FILE_DISK, O_RDONLY | O_CLOEXEC);
	if (capture->disk_source < 0)
		return error_errno(err, "opening its disk");
	capture->disk_target = file_create(target_dir, FILE_DISK, spec->disk_size, err);
	return MIN(capture->disk_target, 0);
}

int capture_init(struct capture *capture, struct vm *vm, enum ram_goal goal, int target_dir,
		 struct error *err)
{
	*capture = NO_CAPTURE;
	capture->vm = vm;
	if ((vm_is_live(vm) && (capture->vmm = vm_connect(vm, err)) < 0) ||
	    ram_capture_init(&capture->ram, vm, capture->vmm, goal, target_dir, err) < 0 ||
	    (target_dir >= 0 && prepare_files(capture, capture->ram.dir, target_dir, err) < 0))
		return error_result(err);

	if (!vm_is_live(vm)) {
		capture->state = openat(capture->ram.dir, FILE_STATE, O_RDONLY | O_CLOEXEC);
		return capture->state < 0 ? error_errno(err, "opening its " FILE_STATE " file") : 0;
	}

	capture->state = memfd_create("state", MFD_CLOEXEC);
	capture->bitmap_fd = memfd_create("dirty", MFD_CLOEXEC);
	capture->bitmaps = calloc(ram_words(capture) + disk_words(capture), sizeof(uint64_t));
	if (capture->state < 0 || capture->bitmap_fd < 0 || !capture->bitmaps)
		return error_errno(err, "preparing to copy it");
	return 0;
}

/* Asks with VMM_COLLECT or VMM_FREEZE what has been written, and copies that. */
static int copy_writes(struct capture *capture, enum vmm_op op, uint64_t *copied, struct error *err)
{
	uint64_t *ram = capture->bitmaps, *disk = ram + ram_words(capture);
	size_t size = (ram_words(capture) + disk_words(capture)) * sizeof(uint64_t);

	struct vmm_call call = { .request.op = op };
	vmm_attach(&call, VMM_FD_DIRTY, capture->bitmap_fd);
	vmm_attach(&call, VMM_FD_STATE, op == VMM_FREEZE ? capture->state : -1);
	if (vmm_call(capture->vmm, &call, NULL, err) < 0)
		return error_result(err);
	if (pread_full(capture->bitmap_fd, capture->bitmaps, size, 0) < 0)
		return error_errno(err, "reading what it has written");

	*copied = bitmap_count(ram, ram_words(capture)) * RAM_PAGE +
		  bitmap_count(disk, disk_words(capture)) * DIRTY_DISK_UNIT;
	if (ram_capture_patch(&capture->ram, ram, err) < 0)
		return error_result(err);
	if (capture->disk_target >= 0 &&
	    file_patch_marked(capture->disk_source, capture->disk_target, disk, DIRTY_DISK_UNIT,
			      capture->vm->spec.disk_size, err) < 0)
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
	    ram_capture_switch(&capture->ram, err) < 0 ||
	    vmm_do(capture->vmm, VMM_THAW, &reply, err) < 0) {
		close_fd(&capture->vmm);
		return error_result(err);
	}
	capture->pause_ns = reply.frozen_ns;
	return 0;
}

/* Nothing has changed meanwhile, and nothing is in the page cache. */
static int finish_hibernated(struct capture *capture, const struct working_set *prefetch,
			     struct phases *phases, struct error *err)
{
	if (ram_capture_switch(&capture->ram, err) < 0 ||
	    ram_capture_finish(&capture->ram, err) < 0)
		return error_result(err);
	if (prefetch && capture->ram.is_frozen) {
		frozen_prefetch(&capture->ram.frozen, prefetch);
		phase_end(phases, "prefetch");
	}
	return 0;
}

int capture_run(struct capture *capture, const struct working_set *prefetch, struct phases *phases,
		struct error *err)
{
	bool reflink = capture->vm->daemon->store.reflink;

	if (capture->vmm >= 0 && vmm_receive(capture->vmm, NULL, err) < 0)
		return error_result(err);
	phase_end(phases, "prepare");

	if (capture->disk_target >= 0) {
		if (file_fill(capture->disk_source, capture->disk_target,
			      reflink ? FILL_REFLINK : FILL_COPY, err) < 0)
			return error_wrap(err, "cloning its disk");
		phase_end(phases, "clone_disk");
	}

	if (ram_capture_ahead(&capture->ram, prefetch, phases, err) < 0)
		return error_result(err);
	if (capture->vmm < 0)
		return finish_hibernated(capture, prefetch, phases, err);

	if (catch_up(capture, err) < 0)
		return error_result(err);
	phase_end(phases, "catch_up");

	if (copy_the_rest_paused(capture, err) < 0 || ram_capture_finish(&capture->ram, err) < 0)
		return error_result(err);
	phase_end(phases, "pause");
	return 0;
}
