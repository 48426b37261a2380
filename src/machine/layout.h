/* Where things are in the guest's address spaces. Snapshots depend on these, so none may change. */
#pragma once

/* Guest-physical: in RAM, and in the hole below 4 GiB. Each architecture's layout.h has more. */
#define VMGENID_ADDRESS 0xdf000
#define VMGENID_SIZE 16
#define HIGH_RAM_START 0x100000
#define VIRTIO_MMIO_BASE 0xd0000000U
#define VIRTIO_MMIO_SIZE 0x1000U

/* Interrupt lines, all edge-triggered. Virtio slot n has line VIRTIO_IRQ_BASE + n. */
#define SERIAL_IRQ 4
#define VMGENID_IRQ 5
#define VIRTIO_IRQ_BASE 6

enum virtio_slot {
	VIRTIO_SLOT_BLK,
	VIRTIO_SLOT_VSOCK,
	VIRTIO_SLOT_RNG,
	VIRTIO_SLOT_BALLOON,
	VIRTIO_SLOT_NET,
	VIRTIO_SLOT_MORE_DISKS,
	VIRTIO_SLOT_COUNT = VIRTIO_SLOT_MORE_DISKS + 4,
};
