/*
 * The daemon's side of wire/vmm_protocol.h. A call fails with EHOSTDOWN if the VMM has gone, with
 * ETIMEDOUT if it does not answer within a minute, and with ECANCELED if the operation has been
 * cancelled and the VMM does not answer within a second.
 */
#pragma once

#include <stddef.h>

#include "wire/vmm_protocol.h"

#define FILE_CONTROL "vmm.sock"

/* Returns a connection to the VMM of the VM whose directory is `dir`. */
int vmm_connect(int dir, struct error *err);

/* A request and its descriptors, which stay the caller's. */
struct vmm_call {
	struct vmm_request request;
	int fds[VMM_FD_COUNT];
};

/* Attaches `fd`, unless it is negative. */
void vmm_attach(struct vmm_call *call, enum vmm_fd role, int fd);

int vmm_send(int vmm, struct vmm_call *call, struct error *err);

/* `reply` may be NULL, here and below. */
int vmm_receive(int vmm, struct vmm_reply *reply, struct error *err);
int vmm_call(int vmm, struct vmm_call *call, struct vmm_reply *reply, struct error *err);

/* For a request that has no arguments. */
int vmm_do(int vmm, enum vmm_op op, struct vmm_reply *reply, struct error *err);

/* Sends the runs of set bits in `bitmap`, in as many calls as that takes. */
int vmm_call_runs(int vmm, struct vmm_call *call, const uint64_t *bitmap, uint64_t pages,
		  struct error *err);

int vmm_map_ram(int vmm, int fd, enum ram_mode mode, struct error *err);

/* For VMM_CONNECT and VMM_CONSOLE. Returns our end of the stream. */
int vmm_open_stream(int vmm, struct vmm_call *call, struct error *err);

/* Sets *tap to a duplicate of the VMM's tap, or to -1 if it has none. */
int vmm_get_tap(int vmm, int *tap, struct error *err);
