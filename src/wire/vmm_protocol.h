/*
 * What vmforkd and vmfork-vmm say to each other: one request, one reply, over SOCK_SEQPACKET.
 *
 * A VMM starts with one such connection as VMM_START_FD, and exits if that closes before
 * VMM_DETACH. Later connections arrive on the listener that it was handed. A VMM outlives the
 * daemon that started it, so these messages are only ever added to.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

#define VMM_PROTOCOL_VERSION 1
#define VMM_START_FD 3

#define VM_MAX_CPUS 32
#define VM_MIN_MEMORY (UINT64_C(32) << 20)
#define VM_MAX_MEMORY (UINT64_C(1) << 40)
#define VM_MAX_DISK (UINT64_C(1) << 40)
#define VM_MAX_DISKS 5 /* With the root. */
#define VM_MAX_BOOT_FILE (UINT64_C(2) << 30)
#define VM_MEMORY_ALIGN (UINT64_C(2) << 20)
#define VM_MAX_CMDLINE 2048

/* The bytes of RAM and of the disk that one bit of a dirty bitmap stands for. */
#define RAM_PAGE UINT64_C(4096)
#define DIRTY_DISK_UNIT UINT64_C(65536)

enum ram_mode {
	RAM_OWN = 1,
	RAM_BORROWED = 2,
};

#define PAGE_RUNS_MAX 512

struct page_runs {
	uint32_t count;
	struct page_run {
		uint32_t first;
		uint32_t pages;
	} list[PAGE_RUNS_MAX];
};

enum vmm_op {
	/* Makes a machine that has no RAM yet, and is no particular VM. KVM. */
	VMM_CREATE = 1,
	/* Makes it one. LOG, EXIT, LISTENER; DISK, MORE_DISKS, TAP. */
	VMM_ATTACH = 18,
	/* Give the machine its first state, and leave it paused. KERNEL; INITRD. Or STATE. */
	VMM_BOOT = 2,
	VMM_RESTORE = 3,
	VMM_DETACH = 4,

	VMM_STATUS = 5,
	VMM_PAUSE = 6,
	VMM_RESUME = 7,

	/*
	 * Capturing a running VM. Tracking and freezing end with the connection that began them,
	 * so a daemon that dies half-way leaves the VM running.
	 *
	 * COLLECT writes to DIRTY the bitmap of RAM, then that of each disk, all in whole 64-bit
	 * words, of what was written since TRACK or the last COLLECT; it may skip zeros. FREEZE
	 * stops the VM, collects, and writes the machine's state to STATE.
	 */
	VMM_TRACK = 8,
	VMM_COLLECT = 9,
	VMM_FREEZE = 10,
	VMM_THAW = 11,

	/* Joins STREAM to a vsock port of the guest, as soon as its agent is up. */
	VMM_CONNECT = 12,
	/*
	 * Resets the vsock connections that a restored guest had with the original's host side, and
	 * does as VMM_ADMIT_TRAFFIC.
	 */
	VMM_RESET_INHERITED = 13,
	/* Joins STREAM to the serial port. */
	VMM_CONSOLE = 14,

	/*
	 * Replace all of RAM, or some runs of borrowed RAM, with the same offsets of the file RAM,
	 * while the VM is not running. Once it is loaded, they must hold what it already has.
	 */
	VMM_MAP_RAM = 15,
	VMM_MAP_LAYER = 16,
	/* Copies runs of RAM to the same offsets of the file RAM. */
	VMM_SAVE_RAM = 17,

	/* Replaces the tap with TAP, or with none. */
	VMM_SET_TAP = 19,
	/* The reply has the tap attached, if there is one. */
	VMM_GET_TAP = 20,
	/* Ends a restore's `hold_traffic`. */
	VMM_ADMIT_TRAFFIC = 21,
	/* What is sent to the guest waits in the tap, until this connection ends. */
	VMM_HOLD_TRAFFIC = 22,

	/*
	 * As MAP_RAM and MAP_LAYER, for a borrower, once this connection's tracking has ended. The
	 * file must hold what RAM did at the FREEZE. Pages that were written since are kept.
	 */
	VMM_MAP_RAM_LATER = 23,
	VMM_MAP_LAYER_LATER = 24,

	/* Takes the faults of runs of RAM ahead of the guest. Only before VMM_ATTACH. */
	VMM_PREFAULT = 25,
};

enum vmm_fd {
	VMM_FD_KVM,
	VMM_FD_RAM,
	VMM_FD_DISK,
	VMM_FD_LOG,
	VMM_FD_EXIT, /* Where the VMM writes a struct vmm_exit as it ends. */
	VMM_FD_LISTENER,
	VMM_FD_KERNEL,
	VMM_FD_INITRD,
	VMM_FD_STATE,
	VMM_FD_DIRTY,
	VMM_FD_STREAM,
	VMM_FD_TAP,
	VMM_FD_MORE_DISKS,
	VMM_FD_COUNT = VMM_FD_MORE_DISKS + VM_MAX_DISKS - 1,
};

/* A disk is read-only if its descriptor is. */
static inline enum vmm_fd vmm_fd_of_disk(size_t index)
{
	return index == 0 ? VMM_FD_DISK : VMM_FD_MORE_DISKS + index - 1;
}

struct vmm_request {
	uint32_t version;
	uint32_t op;
	uint32_t fd_mask;      /* Which of enum vmm_fd are attached, in that order. */
	uint32_t cpus;	       /* CREATE */
	uint64_t memory;       /* CREATE */
	uint32_t port;	       /* CONNECT */
	uint32_t ram_mode;     /* MAP_RAM */
	uint32_t disk_only;    /* TRACK: the guest's writes to RAM do not matter. */
	uint32_t background;   /* CONNECT: it is not one of the reply's `clients`. */
	uint32_t hold_traffic; /* RESTORE: what is sent to the guest waits in the tap. */
	union {
		char cmdline[VM_MAX_CMDLINE]; /* BOOT */
		struct page_runs runs;	      /* MAP_LAYER*, SAVE_RAM, PREFAULT */
	};
	uint32_t for_writing; /* PREFAULT */
};

struct vmm_reply {
	uint32_t error; /* 0, or an errno that `message` explains. */
	uint32_t paused;
	uint64_t ram_address; /* Where the VMM has RAM mapped, and how. */
	uint32_t ram_mode;
	uint64_t frozen_ns;	/* THAW: for how long the vCPUs were stopped. */
	uint64_t last_frame_at; /* A now_ns() time, or 0. */
	uint64_t activity;	/* Changes with every frame and every new client. */
	uint32_t clients;	/* Streams that are open, the console among them. */
	char message[512];
	/* TRACK: the first COLLECT has every page that differs from the frozen files. */
	uint32_t has_history;
};

enum vmm_exit_reason {
	VMM_EXIT_POWER_OFF = 1,
	VMM_EXIT_FAILED = 2,
};

struct vmm_exit {
	uint32_t reason;
	int32_t exit_status; /* Of the guest's main command, or -1. */
	char message[256];
};
