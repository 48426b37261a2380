#include "daemon/ops/capture.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/bitmap.h"
#include "base/io.h"
#include "daemon/host/vmm_client.h"
#include "daemon/vm/volumes.h"
#include "store/file_copy.h"

/* Pause once a round has had this little to copy, or once rounds have stopped getting shorter. */
#define SMALL_ROUND (256 * KIB)
#define MAX_ROUNDS 6

void capture_drop(struct capture *capture)
{
	close_fd(&capture->hold);
	close_fd(&capture->vmm);
	folder_copies_end(&capture->folders);
	close_fd(&capture->state);
	ram_capture_drop(&capture->ram);
	close_disks(&capture->sources);
	close_disks(&capture->targets);
	close_fd(&capture->bitmap_fd);
	free(take_ptr(capture->bitmaps));
}

static uint64_t ram_words(const struct capture *capture)
{
	return bitmap_words(capture->vm->spec.memory, RAM_PAGE);
}

static uint64_t disk_words(const struct capture *capture, size_t index)
{
	return bitmap_words(capture->vm->spec.disks[index].size, DIRTY_DISK_UNIT);
}

static uint64_t all_words(const struct capture *capture)
{
	uint64_t words = ram_words(capture);
	for (size_t i = 0; i < VM_MAX_DISKS; i++)
		words += disk_words(capture, i);
	return words;
}

static int prepare_files(struct capture *capture, int dir, int target_dir, struct error *err)
{
	const struct spec *spec = &capture->vm->spec;

	for (size_t i = 0; i < VM_MAX_DISKS; i++) {
		if (!disk_is_writable(&spec->disks[i]))
			continue;
		capture->sources.list[i] = openat(dir, disk_name(i), O_RDONLY | O_CLOEXEC);
		if (capture->sources.list[i] < 0)
			return error_errno(err, "opening its %s", disk_name(i));
		capture->targets.list[i] =
			file_create(target_dir, disk_name(i), spec->disks[i].size, err);
		if (capture->targets.list[i] < 0)
			return error_result(err);
	}
	return spec_link_constant_files(spec, dir, target_dir, err);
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
	capture->bitmaps = calloc(all_words(capture), sizeof(uint64_t));
	if (capture->state < 0 || capture->bitmap_fd < 0 || !capture->bitmaps)
		return error_errno(err, "preparing to copy it");
	return 0;
}

int capture_add_folders(struct capture *capture, const struct site *to, struct error *err)
{
	struct site from = vm_site(capture->vm, capture->ram.dir);

	if (!mounts_have_folders(from.mounts))
		return 0;
	capture->folders_dir = to->dir;
	return folder_copies_add(&capture->folders, &from, to, false, err);
}

/* A server may be carrying out the paused guest's last request. */
static int hold_folders(struct capture *capture, struct error *err)
{
	if (capture->folders_dir < 0)
		return 0;
	if ((capture->hold = folders_hold(capture->ram.dir, err)) < 0)
		return error_result(err);
	return folders_copy_progress(capture->ram.dir, capture->folders_dir, err);
}

/* Asks with VMM_COLLECT or VMM_FREEZE what has been written, and copies that. */
static int copy_writes(struct capture *capture, enum vmm_op op, uint64_t *copied, struct error *err)
{
	uint64_t *ram = capture->bitmaps, *disk = ram + ram_words(capture);
	size_t size = all_words(capture) * sizeof(uint64_t);

	struct vmm_call call = { .request.op = op };
	vmm_attach(&call, VMM_FD_DIRTY, capture->bitmap_fd);
	vmm_attach(&call, VMM_FD_STATE, op == VMM_FREEZE ? capture->state : -1);
	if (ftruncate(capture->bitmap_fd, 0) < 0 || ftruncate(capture->bitmap_fd, (off_t)size) < 0)
		return error_errno(err, "clearing its dirty bitmaps");
	if (vmm_call(capture->vmm, &call, NULL, err) < 0)
		return error_result(err);
	if (pread_full(capture->bitmap_fd, capture->bitmaps, size, 0) < 0)
		return error_errno(err, "reading what it has written");

	*copied = bitmap_count(ram, ram_words(capture)) * RAM_PAGE +
		  bitmap_count(disk, all_words(capture) - ram_words(capture)) * DIRTY_DISK_UNIT;
	if (ram_capture_patch(&capture->ram, ram, err) < 0)
		return error_result(err);
	for (size_t i = 0; i < VM_MAX_DISKS; disk += disk_words(capture, i++))
		if (capture->targets.list[i] >= 0 &&
		    file_patch_marked(capture->sources.list[i], capture->targets.list[i], disk,
				      DIRTY_DISK_UNIT, capture->vm->spec.disks[i].size, err) < 0)
			return error_wrap(err, "copying its %s", disk_name(i));
	return 0;
}

int capture_catch_up(struct capture *capture, struct error *err)
{
	uint64_t previous = UINT64_MAX;

	for (int round = 0; capture->vmm >= 0 && round < MAX_ROUNDS; round++) {
		uint64_t copied;
		if (operation_check(err) < 0 || copy_writes(capture, VMM_COLLECT, &copied, err) < 0)
			return error_result(err);
		if (copied <= SMALL_ROUND || copied > previous / 4 * 3)
			break;
		previous = copied;
	}
	return 0;
}

/* On failure, here and below, hanging up thaws the VM. */
int capture_freeze(struct capture *capture, struct error *err)
{
	uint64_t copied;
	if (capture->vmm < 0)
		return 0;
	capture->ram.borrower = NULL; /* The pause waits for no other VMM. */
	if (operation_check(err) < 0 || copy_writes(capture, VMM_FREEZE, &copied, err) < 0 ||
	    hold_folders(capture, err) < 0 || folder_copies_update(&capture->folders, err) < 0 ||
	    ram_capture_switch(&capture->ram, err) < 0) {
		close_fd(&capture->vmm);
		return error_result(err);
	}
	capture->is_paused = true;
	return 0;
}

int capture_thaw(struct capture *capture, struct error *err)
{
	struct vmm_reply reply;
	close_fd(&capture->hold);
	if (!capture->is_paused)
		return 0;
	if (vmm_do(capture->vmm, VMM_THAW, &reply, err) < 0) {
		close_fd(&capture->vmm);
		return error_result(err);
	}
	capture->pause_ns = reply.frozen_ns;
	return 0;
}

int capture_conclude(struct capture *capture, struct error *err)
{
	return capture->is_paused ? ram_capture_finish(&capture->ram, err) : 0;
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

int capture_ahead(struct capture *capture, const struct working_set *prefetch,
		  struct phases *phases, struct error *err)
{
	bool reflink = host.store.reflink;
	struct vmm_reply tracking = { 0 };

	if (capture->vmm >= 0 && vmm_receive(capture->vmm, &tracking, err) < 0)
		return error_result(err);
	capture->ram.has_history = tracking.has_history;
	phase_end(phases, "prepare");

	/* First, as it is the slowest. No guest is changing those of a hibernated VM. */
	if ((capture->vmm < 0 && hold_folders(capture, err) < 0) ||
	    folder_copies_update(&capture->folders, err) < 0)
		return error_result(err);
	if (capture->folders.count)
		phase_end(phases, "folders");

	bool has_disk = false;
	for (size_t i = 0; i < VM_MAX_DISKS; i++) {
		if (capture->targets.list[i] < 0)
			continue;
		if (file_fill(capture->sources.list[i], capture->targets.list[i],
			      reflink ? FILL_REFLINK : FILL_COPY, err) < 0)
			return error_wrap(err, "cloning its %s", disk_name(i));
		has_disk = true;
	}
	if (has_disk)
		phase_end(phases, "clone_disk");

	if (ram_capture_ahead(&capture->ram, prefetch, phases, err) < 0)
		return error_result(err);
	return capture->vmm < 0 ? finish_hibernated(capture, prefetch, phases, err) : 0;
}

int capture_finish(struct capture *capture, struct phases *phases, struct error *err)
{
	if (capture->vmm < 0)
		return 0;
	if (capture_catch_up(capture, err) < 0)
		return error_result(err);
	phase_end(phases, "catch_up");

	if (capture_freeze(capture, err) < 0 || capture_thaw(capture, err) < 0)
		return error_result(err);
	phase_end(phases, "pause");

	if (capture_conclude(capture, err) < 0)
		return error_result(err);
	phase_end(phases, "seal");
	return 0;
}

int capture_run(struct capture *capture, struct phases *phases, struct error *err)
{
	if (capture_ahead(capture, NULL, phases, err) < 0)
		return error_result(err);
	return capture_finish(capture, phases, err);
}
