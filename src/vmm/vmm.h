/*
 * The one VM of this process: a machine, its memory and its devices, wired together. All of these
 * functions are for the I/O thread, which holds `lock` except while it waits.
 */
#pragma once

#include "devices/balloon.h"
#include "devices/blk.h"
#include "devices/net.h"
#include "devices/serial.h"
#include "devices/vsock.h"
#include "machine/layout.h"
#include "machine/machine.h"

struct vmm {
	pthread_mutex_t lock; /* Guards the devices against the vCPUs' threads. */
	bool running;
	uint64_t paused_at;
	bool has_history; /* memory.dirty has every page that differs from the frozen files. */
	int exit_fd;
	int discarded; /* An eventfd that nothing reads. */

	struct guest_memory memory;
	struct machine machine;
	struct guest_log log;
	struct device_host host;
	struct serial serial;
	struct virtio_device *virtio[VIRTIO_SLOT_COUNT]; /* NULL where a slot is empty. */
	struct virtio_device rng;
	struct balloon balloon;
	struct vsock vsock;
	struct net net;
	struct blk disks[VM_MAX_DISKS];
};

int vmm_create(struct vmm *vmm, int kvm, uint32_t cpus, uint64_t memory, struct error *err);

/* `fds` is indexed by enum vmm_fd. Takes ownership of the descriptors that the VM keeps. */
int vmm_attach_files(struct vmm *vmm, int *fds, bool write_behind, struct error *err);

/*
 * Faults `runs` in ahead of the guest, so that touching them causes no host page fault, and no VM
 * exit either if KVM can map them ahead.
 */
int vmm_prefault(struct vmm *vmm, const struct page_runs *runs, bool for_writing,
		 struct error *err);

/* Fills in `source.cpus` and `source.virtio_slots` itself. */
int vmm_boot(struct vmm *vmm, struct boot_source source, struct error *err);

/* Records `reason` and exits. May be called from any thread or signal handler. */
_Noreturn void vmm_fail(struct vmm *vmm, const char *reason);

/* After vmm_pause(), neither RAM nor a disk changes until vmm_resume(). */
void vmm_pause(struct vmm *vmm);
void vmm_resume(struct vmm *vmm);

/* capture.c. Saving needs a paused VM, and restoring one that has never run. */
int vmm_save(struct vmm *vmm, int fd, struct error *err);
int vmm_restore(struct vmm *vmm, int fd, struct error *err);
int vmm_save_ram(struct vmm *vmm, int fd, const struct page_runs *runs, struct error *err);
/* Calls guest_memory_unmap_retired() with `lock` released, because unmapping is slow. */
void vmm_unmap_retired_ram(struct vmm *vmm);
int vmm_track_writes(struct vmm *vmm, bool by_guest, struct error *err);
/*
 * vmm_gather_writes() adds the pages that the guest has written to memory.dirty.
 * vmm_collect_writes() then writes the dirty bitmaps to `fd`, and clears them.
 */
int vmm_gather_writes(struct vmm *vmm, struct error *err);
int vmm_collect_writes(struct vmm *vmm, int fd, struct error *err);
void vmm_stop_tracking(struct vmm *vmm);
