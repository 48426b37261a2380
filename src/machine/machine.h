/*
 * A KVM virtual machine without its devices: memory slots, interrupt controllers, clock and vCPUs.
 * It lasts as long as the process. Only the I/O thread calls these functions, unless noted.
 */
#pragma once

#include <linux/kvm.h>
#include <pthread.h>
#include <stdbool.h>

#include "arch/machine.h"
#include "machine/layout.h"
#include "memory/guest_memory.h"
#include "snapshot/state.h"
#include "wire/vmm_protocol.h"

struct machine;

/* What a vCPU's thread calls when the guest needs the VMM. */
struct machine_ops {
	void (*serial_io)(struct machine *machine, uint16_t offset, uint8_t *byte, bool write);
	void (*mmio)(struct machine *machine, uint64_t address, void *data, uint32_t size,
		     bool write);
	/* Neither of these returns. */
	void (*power_off)(struct machine *machine);
	void (*fail)(struct machine *machine, const char *reason);
};

struct vcpu {
	struct machine *machine;
	uint32_t index;
	int fd;
	struct kvm_run *run;
	pthread_t thread;
};

struct machine {
	const struct machine_ops *ops;
	struct guest_memory *memory;
	int fd;
	bool logs_writes;
	struct arch_machine arch;

	uint32_t vcpu_count;
	struct vcpu vcpus[VM_MAX_CPUS];

	pthread_mutex_t run_lock; /* Guards the two fields below. */
	pthread_cond_t run_changed;
	bool should_run;
	uint32_t running_vcpus;

	/* What the guest reads at VIRTIO_MMIO_BASE. Accesses that KVM does not serve go to `ops`.
	 */
	_Alignas(RAM_PAGE) uint32_t virtio_pages[VIRTIO_SLOT_COUNT][VIRTIO_MMIO_SIZE / 4];
};

/* The vCPUs start out paused, and need machine_boot() or machine_restore(). */
int machine_create(struct machine *machine, int kvm, struct guest_memory *memory, uint32_t cpus,
		   const struct machine_ops *ops, struct error *err);

struct boot_source {
	int kernel;
	int initrd; /* Or -1. */
	const char *cmdline;
	uint32_t cpu_level;
	uint32_t cpus;
	uint32_t virtio_slots; /* A bit for each enum virtio_slot that has a device. */
};

int machine_boot(struct machine *machine, const struct boot_source *source, struct error *err);

/* Returns once every vCPU is out of the guest, with no access to a device half done. */
void machine_pause(struct machine *machine);
void machine_resume(struct machine *machine);

/* Both need a paused machine; restoring needs one that has never run. */
int machine_save(struct machine *machine, struct state *state, struct error *err);
int machine_restore(struct machine *machine, struct state *state, struct error *err);

/*
 * Raises an edge-triggered interrupt, from any thread. When this returns, the interrupt
 * controller's state includes the interrupt.
 */
void machine_interrupt(struct machine *machine, uint32_t line);

/*
 * Has KVM signal `eventfd`, without an exit to the VMM, when the guest writes `value` to `address`.
 */
int machine_notify_on_write(struct machine *machine, uint64_t address, uint32_t value, int eventfd,
			    struct error *err);

/* Gives the guest a new VM generation id. */
int machine_new_generation(struct machine *machine, struct error *err);

/* Has KVM map a run of RAM ahead of the guest's use. Not every host can. */
void machine_prefault(struct machine *machine, struct page_run run);

int machine_log_writes(struct machine *machine, bool enable, struct error *err);

/* Fills `bitmap` with the pages of the RAM file that the guest wrote since the last call. */
int machine_take_writes(struct machine *machine, uint64_t *bitmap, struct error *err);
