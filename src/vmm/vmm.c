#include "vmm/vmm.h"

#include <linux/virtio_mmio.h>
#include <string.h>
#include <sys/eventfd.h>

#include "base/io.h"
#include "base/util.h"
#include "devices/rng.h"
#include "memory/full_store.h"

static struct vmm *to_vmm(struct machine *machine)
{
	return container_of(machine, struct vmm, machine);
}

/* The reason goes to a file, because the daemon may not be running. */
static _Noreturn void end(struct vmm *vmm, enum vmm_exit_reason reason, const char *message)
{
	struct vmm_exit record = { .reason = reason, .exit_status = vmm->vsock.exit_status };
	(void)snprintf(record.message, sizeof(record.message), "%s", message);
	_exit(pwrite_full(vmm->exit_fd, &record, sizeof(record), 0) < 0 ? EXIT_FAILURE
									: EXIT_SUCCESS);
}

void vmm_fail(struct vmm *vmm, const char *reason)
{
	end(vmm, VMM_EXIT_FAILED, reason);
}

static void on_failure(struct machine *machine, const char *reason)
{
	struct vmm *vmm = to_vmm(machine);
	pthread_mutex_lock(&vmm->lock);
	end(vmm, VMM_EXIT_FAILED, reason);
}

static void on_power_off(struct machine *machine)
{
	struct vmm *vmm = to_vmm(machine);
	pthread_mutex_lock(&vmm->lock);
	end(vmm, VMM_EXIT_POWER_OFF, "");
}

static void on_serial_io(struct machine *machine, uint16_t offset, uint8_t *byte, bool write)
{
	struct vmm *vmm = to_vmm(machine);
	pthread_mutex_lock(&vmm->lock);
	serial_io(&vmm->serial, offset, byte, write);
	pthread_mutex_unlock(&vmm->lock);
}

static void on_mmio(struct machine *machine, uint64_t address, void *data, uint32_t size,
		    bool write)
{
	struct vmm *vmm = to_vmm(machine);
	uint64_t offset = address - VIRTIO_MMIO_BASE, slot = offset / VIRTIO_MMIO_SIZE;
	/* KVM emulates an access to RAM that it could not fault in as one to a device. */
	void *ram = guest_memory_at(&vmm->memory, address, size);
	uint32_t word;

	memcpy(&word, data, sizeof(word));
	pthread_mutex_lock(&vmm->lock);
	if (ram && write)
		guest_memory_written(&vmm->memory, memcpy(ram, data, size), size);
	else if (ram)
		memcpy(data, ram, size);
	else if (!write && offset <= sizeof(machine->virtio_pages) - size)
		memcpy(data, (const char *)machine->virtio_pages + offset, size);
	else if (!write)
		memset(data, 0xff, size);
	else if (size == sizeof(word) && slot < VIRTIO_SLOT_COUNT && vmm->virtio[slot])
		virtio_write(vmm->virtio[slot], address % VIRTIO_MMIO_SIZE, word);
	pthread_mutex_unlock(&vmm->lock);
}

static const struct machine_ops machine_ops = {
	.serial_io = on_serial_io,
	.mmio = on_mmio,
	.power_off = on_power_off,
	.fail = on_failure,
};

static void on_interrupt(struct device_host *host, uint32_t line)
{
	machine_interrupt(&container_of(host, struct vmm, host)->machine, line);
}

static int plug(struct vmm *vmm, enum virtio_slot slot, struct virtio_device *device,
		struct error *err)
{
	struct machine *machine = &vmm->machine;
	uint64_t base = VIRTIO_MMIO_BASE + slot * VIRTIO_MMIO_SIZE;

	for (uint32_t i = 0; i < device->ops->queue_count; i++)
		if (device->ops->busy_queues & 1U << i &&
		    machine_notify_on_write(machine, base + VIRTIO_MMIO_QUEUE_NOTIFY, i,
					    device->kicks[i].watch.fd, err) < 0)
			return error_result(err);
	if (device->ops->busy_queues &&
	    machine_notify_on_write(machine, base + VIRTIO_MMIO_INTERRUPT_ACK,
				    VIRTIO_MMIO_INT_VRING, vmm->discarded, err) < 0)
		return error_result(err);
	virtio_show_in(device, machine->virtio_pages[slot]);
	vmm->virtio[slot] = device;
	return 0;
}

static int create_devices(struct vmm *vmm, struct error *err)
{
	struct device_host *host = &vmm->host;

	vmm->discarded = eventfd(0, EFD_CLOEXEC);
	if (vmm->discarded < 0)
		return error_errno(err, "creating an eventfd");
	if (serial_init(&vmm->serial, host, SERIAL_IRQ, err) < 0 ||
	    vsock_init(&vmm->vsock, host, VIRTIO_IRQ_BASE + VIRTIO_SLOT_VSOCK, err) < 0 ||
	    plug(vmm, VIRTIO_SLOT_VSOCK, &vmm->vsock.virtio, err) < 0 ||
	    rng_init(&vmm->rng, host, VIRTIO_IRQ_BASE + VIRTIO_SLOT_RNG, err) < 0 ||
	    plug(vmm, VIRTIO_SLOT_RNG, &vmm->rng, err) < 0 ||
	    net_init(&vmm->net, host, VIRTIO_IRQ_BASE + VIRTIO_SLOT_NET, err) < 0 ||
	    plug(vmm, VIRTIO_SLOT_NET, &vmm->net.virtio, err) < 0 ||
	    balloon_init(&vmm->balloon, host, VIRTIO_IRQ_BASE + VIRTIO_SLOT_BALLOON, err) < 0)
		return error_result(err);
	return plug(vmm, VIRTIO_SLOT_BALLOON, &vmm->balloon.virtio, err);
}

int vmm_create(struct vmm *vmm, int kvm, uint32_t cpus, uint64_t memory, struct error *err)
{
	vmm->host.memory = &vmm->memory;
	vmm->host.log = &vmm->log;
	vmm->host.interrupt = on_interrupt;

	if (guest_memory_reserve(&vmm->memory, memory, err) < 0 ||
	    machine_create(&vmm->machine, kvm, &vmm->memory, cpus, &machine_ops, err) < 0)
		return error_result(err);
	return create_devices(vmm, err);
}

int vmm_attach_files(struct vmm *vmm, int *fds, bool write_behind, struct error *err)
{
	vmm->exit_fd = take_fd(&fds[VMM_FD_EXIT]);
	full_store_init(vmm->exit_fd);
	guest_log_open(&vmm->log, take_fd(&fds[VMM_FD_LOG]), take_fd(&fds[VMM_FD_LOG_TIMES]));
	if (net_set_tap(&vmm->net, take_fd(&fds[VMM_FD_TAP]), err) < 0)
		return error_result(err);

	_Static_assert(VIRTIO_SLOT_COUNT - VIRTIO_SLOT_MORE_DISKS == VM_MAX_DISKS - 1,
		       "a slot each");
	for (uint32_t i = 0; i < VM_MAX_DISKS; i++) {
		enum virtio_slot slot = i == 0 ? VIRTIO_SLOT_BLK : VIRTIO_SLOT_MORE_DISKS + i - 1;
		int fd = take_fd(&fds[vmm_fd_of_disk(i)]);
		if (fd >= 0 &&
		    (blk_init(&vmm->disks[i], &vmm->host, VIRTIO_IRQ_BASE + slot, fd, err) < 0 ||
		     plug(vmm, slot, &vmm->disks[i].virtio, err) < 0))
			return error_result(err);
		if (fd >= 0)
			vmm->disks[i].behind.is_on = write_behind;
	}
	return 0;
}

int vmm_prefault(struct vmm *vmm, const struct page_runs *runs, bool for_writing, struct error *err)
{
	if (guest_memory_populate(&vmm->memory, runs, for_writing, err) < 0)
		return error_result(err);
	for (uint32_t i = 0; !for_writing && i < runs->count; i++)
		machine_prefault(&vmm->machine, runs->list[i]);
	return 0;
}

int vmm_boot(struct vmm *vmm, struct boot_source source, struct error *err)
{
	source.cpus = vmm->machine.vcpu_count;
	for (uint32_t slot = 0; slot < VIRTIO_SLOT_COUNT; slot++)
		if (vmm->virtio[slot])
			source.virtio_slots |= 1U << slot;
	return machine_boot(&vmm->machine, &source, err);
}

/* The disks first, while the guest still runs: only this thread could start another request. */
void vmm_pause(struct vmm *vmm)
{
	for (uint32_t slot = 0; slot < VIRTIO_SLOT_COUNT; slot++)
		if (vmm->virtio[slot] && vmm->virtio[slot]->ops->drain)
			vmm->virtio[slot]->ops->drain(vmm->virtio[slot]);

	/* A vCPU may need the lock to finish the access that it is in. */
	vmm->paused_at = now_ns();
	pthread_mutex_unlock(&vmm->lock);
	machine_pause(&vmm->machine);
	pthread_mutex_lock(&vmm->lock);
	vmm->running = false;
}

void vmm_resume(struct vmm *vmm)
{
	vmm->running = true;
	machine_resume(&vmm->machine);
}
