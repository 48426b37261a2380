/* The VMM's share of a snapshot or a fork: the state file, and which pages and blocks changed. */
#include <string.h>

#include "base/bitmap.h"
#include "base/io.h"
#include "vmm/vmm.h"

static void transfer_devices(struct vmm *vmm, struct state *state)
{
	uint32_t present = 0;
	for (uint32_t slot = 0; slot < VIRTIO_SLOT_COUNT; slot++)
		present |= vmm->virtio[slot] ? 1U << slot : 0;

	uint32_t saved = present;
	state_section(state, "DEVS", 0);
	state_field(state, saved);
	state_require(state, saved == present, "another set of devices");

	serial_transfer(&vmm->serial, state);
	for (uint32_t slot = 0; slot < VIRTIO_SLOT_COUNT; slot++)
		if (vmm->virtio[slot])
			virtio_transfer(vmm->virtio[slot], state, slot);
}

int vmm_save(struct vmm *vmm, int fd, struct error *err)
{
	auto_state struct state state = { 0 };

	transfer_devices(vmm, &state);
	if (machine_save(&vmm->machine, &state, err) < 0)
		return error_result(err);
	return state_write(&state, fd, err);
}

int vmm_restore(struct vmm *vmm, int fd, struct error *err)
{
	auto_state struct state state = { 0 };

	if (state_read(&state, fd, err) < 0 || machine_restore(&vmm->machine, &state, err) < 0)
		return error_result(err);
	transfer_devices(vmm, &state);
	if (state_result(&state, err) < 0 || machine_new_generation(&vmm->machine, err) < 0)
		return error_result(err);

	serial_restored(&vmm->serial);
	for (uint32_t slot = 0; slot < VIRTIO_SLOT_COUNT; slot++)
		if (vmm->virtio[slot])
			virtio_restored(vmm->virtio[slot]);
	machine_interrupt(&vmm->machine, VMGENID_IRQ);
	return 0;
}

static uint64_t ram_words(const struct vmm *vmm)
{
	return bitmap_words(vmm->memory.size, RAM_PAGE);
}

/* Where the bitmap of a disk starts, after RAM's and those of the disks before it. */
static uint64_t words_before(const struct vmm *vmm, size_t disk)
{
	uint64_t words = ram_words(vmm);
	while (disk-- > 0)
		words += bitmap_words(vmm->disks[disk].size, DIRTY_DISK_UNIT);
	return words;
}

static uint64_t all_words(const struct vmm *vmm)
{
	return words_before(vmm, VM_MAX_DISKS);
}

/* A disk that is not there is left untouched, and so costs no memory. */
static void point_disks_at(struct vmm *vmm, uint64_t *dirty)
{
	for (size_t i = 0; i < VM_MAX_DISKS; i++)
		if (vmm->disks[i].size)
			vmm->disks[i].dirty = dirty ? dirty + words_before(vmm, i) : NULL;
}

/* The vCPUs can go on reaching their devices while KVM walks the guest's page tables. */
static int log_writes(struct vmm *vmm, bool enable, struct error *err)
{
	pthread_mutex_unlock(&vmm->lock);
	int result = machine_log_writes(&vmm->machine, enable, err);
	pthread_mutex_lock(&vmm->lock);
	return result;
}

int vmm_save_ram(struct vmm *vmm, int fd, const struct page_runs *runs, struct error *err)
{
	pthread_mutex_unlock(&vmm->lock);
	int result = guest_memory_save(&vmm->memory, fd, runs, err);
	pthread_mutex_lock(&vmm->lock);
	return result;
}

void vmm_unmap_retired_ram(struct vmm *vmm)
{
	pthread_mutex_unlock(&vmm->lock);
	guest_memory_unmap_retired(&vmm->memory);
	pthread_mutex_lock(&vmm->lock);
}

int vmm_track_writes(struct vmm *vmm, bool by_guest, struct error *err)
{
	if (by_guest && log_writes(vmm, true, err) < 0)
		return error_result(err);

	/* One allocation: the bitmaps as VMM_COLLECT delivers them, and one more of RAM. */
	uint64_t *dirty =
		vmm->memory.dirty ?: calloc(all_words(vmm) + ram_words(vmm), sizeof(*dirty));
	if (!dirty)
		return error_errno(err, "allocating the dirty bitmaps");

	/* The disks are copied afresh from here on. */
	memset(dirty + ram_words(vmm), 0, (all_words(vmm) - ram_words(vmm)) * sizeof(*dirty));
	point_disks_at(vmm, dirty);
	vmm->memory.dirty = dirty;
	return 0;
}

int vmm_gather_writes(struct vmm *vmm, struct error *err)
{
	uint64_t words = ram_words(vmm), *by_guest = vmm->memory.dirty + all_words(vmm);

	if (!vmm->machine.logs_writes)
		return 0;
	if (machine_take_writes(&vmm->machine, by_guest, err) < 0)
		return error_result(err);
	for (uint64_t i = 0; i < words; i++)
		if (by_guest[i])
			vmm->memory.dirty[i] |= by_guest[i];
	return 0;
}

/* Nearly all of a large bitmap is zeros, which are left as holes. */
int vmm_collect_writes(struct vmm *vmm, int fd, struct error *err)
{
	char *dirty = (char *)vmm->memory.dirty;
	size_t size = all_words(vmm) * sizeof(uint64_t);

	vmm->has_history = false;
	for (size_t at = 0, step; at < size; at += step) {
		step = MIN(size - at, RAM_PAGE);
		if (is_all_zero(dirty + at, step))
			continue;
		if (pwrite_full(fd, dirty + at, step, at) < 0)
			return error_errno(err, "writing the dirty bitmaps");
		memset(dirty + at, 0, step);
	}
	return 0;
}

void vmm_stop_tracking(struct vmm *vmm)
{
	struct error ignored; /* Logging that stays on is only slower. */

	vmm->has_history = false;
	point_disks_at(vmm, NULL);
	free(take_ptr(vmm->memory.dirty));
	log_writes(vmm, false, &ignored);
}
