/*
 * What vmforkd and vmfork-vmm say to each other: one request, one reply, over SOCK_SEQPACKET.
 *
 * A VMM starts with one connection, as VMM_START_FD, and exits if that connection closes before
 * VMM_DETACH. Later connections arrive on the listening socket passed in VMM_ATTACH. A VMM outlives
 * the daemon that started it, so these messages are only ever added to.
 *
 * In the comments on the operations, KVM, LOG, STATE and so on are the descriptors (enum vmm_fd)
 * that the request carries. Those after a semicolon are optional. A run is a range of consecutive
 * pages.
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
#define VM_MAX_DISKS 5 /* Including the root disk. */
#define VM_MAX_BOOT_FILE (UINT64_C(2) << 30)
#define VM_MEMORY_ALIGN (UINT64_C(2) << 20)
#define VM_MAX_CMDLINE 2048
#define MIN_CPU_LEVEL 2
#define MAX_CPU_LEVEL 3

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
	/* Creates a machine that has no RAM yet and belongs to no VM yet. Carries KVM. */
	VMM_CREATE = 1,
	/*
	 * Gives the machine the files of one VM. Carries LOG, EXIT, LISTENER; DISK, MORE_DISKS,
	 * TAP, LOG_TIMES.
	 */
	VMM_ATTACH = 18,
	/*
	 * Give the machine its first state, and leave it paused. BOOT carries KERNEL; INITRD.
	 * RESTORE carries STATE.
	 */
	VMM_BOOT = 2,
	VMM_RESTORE = 3,
	VMM_DETACH = 4,

	VMM_STATUS = 5,
	VMM_PAUSE = 6,
	VMM_RESUME = 7,

	/*
	 * Capturing a running VM. Tracking and freezing end when the connection that began them
	 * closes, so a daemon that dies half-way leaves the VM running.
	 *
	 * TRACK starts logging writes. COLLECT writes to DIRTY the bitmaps of what was written
	 * since TRACK or the last COLLECT: first RAM's, then each disk's, all in whole 64-bit
	 * words. It may skip zeros. FREEZE stops the VM, collects, and writes the machine's state
	 * to STATE. THAW ends the freeze.
	 */
	VMM_TRACK = 8,
	VMM_COLLECT = 9,
	VMM_FREEZE = 10,
	VMM_THAW = 11,

	/* Joins STREAM to a vsock port of the guest, as soon as its agent is up. */
	VMM_CONNECT = 12,
	/*
	 * Resets the vsock connections that a restored guest inherited, whose host ends belong to
	 * the original VM. Also does what VMM_ADMIT_TRAFFIC does.
	 */
	VMM_RESET_INHERITED = 13,
	/* Joins STREAM to the serial port. */
	VMM_CONSOLE = 14,

	/*
	 * Replace all of guest RAM, or some runs of borrowed RAM, with the same offsets of the
	 * descriptor RAM, while the VM is not running. Once the VM has been booted or restored, the
	 * file must hold the same bytes as the pages that it replaces. Own RAM that replaces
	 * borrowed RAM after a FREEZE is mapped bit by bit, and at the latest by the next TRACK.
	 */
	VMM_MAP_RAM = 15,
	VMM_MAP_LAYER = 16,
	/* Copies runs of guest RAM to the same offsets of the descriptor RAM. */
	VMM_SAVE_RAM = 17,

	/* Replaces the tap with TAP, or with none. */
	VMM_SET_TAP = 19,
	/* The reply has the tap attached, if there is one. */
	VMM_GET_TAP = 20,
	/* Ends a restore's `hold_traffic`. */
	VMM_ADMIT_TRAFFIC = 21,
	/* Keeps incoming network frames waiting in the tap until this connection closes. */
	VMM_HOLD_TRAFFIC = 22,

	/*
	 * As MAP_RAM and MAP_LAYER, for a VM with borrowed RAM, but deferred until some time
	 * after the last tracking has ended. The file must hold what guest RAM held at the FREEZE.
	 * Pages that were written since then keep their contents.
	 */
	VMM_MAP_RAM_LATER = 23,
	VMM_MAP_LAYER_LATER = 24,

	/* Faults runs of RAM in before the guest touches them. Valid only before VMM_ATTACH. */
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
	VMM_FD_LOG_TIMES = VMM_FD_MORE_DISKS + VM_MAX_DISKS - 1,
	VMM_FD_COUNT,
};

/* A disk is read-only to the guest if its descriptor is open read-only. */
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
	uint32_t disk_only;    /* TRACK: do not log the guest's writes to RAM. */
	uint32_t background;   /* CONNECT: do not count the stream in the reply's `clients`. */
	uint32_t hold_traffic; /* RESTORE: keep incoming frames waiting in the tap. */
	union {
		char cmdline[VM_MAX_CMDLINE]; /* BOOT */
		struct page_runs runs;	      /* MAP_LAYER*, SAVE_RAM, PREFAULT */
	};
	uint32_t for_writing;  /* PREFAULT */
	uint32_t write_behind; /* ATTACH: keep little of the disks dirty in the page cache. */
	uint32_t cpu_level;    /* BOOT: the N of x86-64-vN, or 0 for all of the host's features. */
};

struct vmm_reply {
	uint32_t error; /* 0, or an errno that `message` explains. */
	uint32_t paused;
	uint64_t ram_address; /* The address of guest RAM in the VMM's process. */
	uint32_t ram_mode;
	uint64_t frozen_ns;	/* THAW: for how long the vCPUs were stopped. */
	uint64_t last_frame_at; /* The now_ns() time of the last network frame, or 0. */
	uint64_t activity;	/* Changes with every frame and every new client. */
	uint32_t clients;	/* The number of open streams, including the console. */
	char message[512];
	/* TRACK: the first COLLECT has every page that differs from the frozen files. */
	uint32_t has_history;
};

/* What the VMM appends to LOG_TIMES: the wall-clock time of the log's text from `offset` on. */
struct log_time {
	uint64_t offset, time_ns;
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
