#include "daemon/host/vmm_client.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/bitmap.h"
#include "base/io.h"
#include "base/util.h"
#include "daemon/host/operation.h"

#define REPLY_TIMEOUT_S 60
/* A cancelled operation must still be able to undo its work, if the VMM answers at all. */
#define CANCELLED_TIMEOUT_NS NS_PER_S

/* The VMM serves its devices between two requests. */
#define STEP_PAGES (MIB / RAM_PAGE)

static int gone(struct error *err)
{
	return error_set(err, EHOSTDOWN, "its VMM has exited");
}

int vmm_connect(int dir, struct error *err)
{
	int vmm = unix_connect(dir, FILE_CONTROL, SOCK_SEQPACKET);
	if (vmm < 0 && (errno == ECONNREFUSED || errno == ENOENT))
		return gone(err);
	return vmm < 0 ? error_errno(err, "connecting to its VMM") : vmm;
}

void vmm_attach(struct vmm_call *call, enum vmm_fd role, int fd)
{
	call->fds[role] = fd;
	if (fd >= 0)
		call->request.fd_mask |= 1U << role;
}

int vmm_send(int vmm, struct vmm_call *call, struct error *err)
{
	int fds[VMM_FD_COUNT];
	size_t count = 0;
	for (unsigned role = 0; role < VMM_FD_COUNT; role++)
		if (call->request.fd_mask & 1U << role)
			fds[count++] = call->fds[role];

	call->request.version = VMM_PROTOCOL_VERSION;
	if (send_with_fds(vmm, &call->request, sizeof(call->request), fds, count) == 0)
		return 0;
	return errno == EPIPE || errno == ECONNRESET ? gone(err)
						     : error_errno(err, "writing to its VMM");
}

static int await_reply(int vmm, struct error *err)
{
	int result = operation_wait(vmm, now_ns() + REPLY_TIMEOUT_S * NS_PER_S);

	if (result == -ETIMEDOUT)
		return error_set(err, ETIMEDOUT,
				 "its VMM has not answered in %d s; `vmctl rm -f` ends it",
				 REPLY_TIMEOUT_S);
	if (result == 0 || wait_for(vmm, POLLIN, now_ns() + CANCELLED_TIMEOUT_NS) == 0)
		return 0;
	return operation_check(err);
}

/* Unless `fd` is NULL, it gets a descriptor that comes with the reply. */
static int receive(int vmm, struct vmm_reply *reply, int *fd, struct error *err)
{
	struct vmm_reply received = { 0 };
	size_t fd_count = fd != NULL;

	if (await_reply(vmm, err) < 0)
		return error_result(err);
	/* A VMM that exits with requests unread resets the connection, ahead of its last words. */
	ssize_t size = recv_with_fds(vmm, &received, sizeof(received), fd, &fd_count);
	if (size < 0 && errno == ECONNRESET)
		size = recv_with_fds(vmm, &received, sizeof(received), fd, &fd_count);
	if (size <= 0)
		return gone(err);
	if (received.error)
		return error_set(err, (int)received.error, "%.*s", (int)sizeof(received.message),
				 received.message);
	if (reply)
		*reply = received;
	return 0;
}

int vmm_receive(int vmm, struct vmm_reply *reply, struct error *err)
{
	return receive(vmm, reply, NULL, err);
}

int vmm_get_tap(int vmm, int *tap, struct error *err)
{
	*tap = -1;
	if (vmm_send(vmm, &(struct vmm_call){ .request.op = VMM_GET_TAP }, err) < 0)
		return error_result(err);
	return receive(vmm, NULL, tap, err);
}

int vmm_call(int vmm, struct vmm_call *call, struct vmm_reply *reply, struct error *err)
{
	if (vmm_send(vmm, call, err) < 0)
		return error_result(err);
	return vmm_receive(vmm, reply, err);
}

int vmm_call_runs(int vmm, struct vmm_call *call, const uint64_t *bitmap, uint64_t pages,
		  struct error *err)
{
	struct page_runs *batch = &call->request.runs;

	for (uint64_t first, end = 0;;) {
		uint64_t room = STEP_PAGES;
		for (batch->count = 0; room && batch->count < PAGE_RUNS_MAX &&
				       bitmap_next_run(bitmap, pages, &first, &end);) {
			end = MIN(end, first + room);
			room -= end - first;
			batch->list[batch->count++] =
				(struct page_run){ (uint32_t)first, (uint32_t)(end - first) };
		}
		if (batch->count == 0)
			return 0;
		if (operation_check(err) < 0 || vmm_call(vmm, call, NULL, err) < 0)
			return error_result(err);
	}
}

int vmm_do(int vmm, enum vmm_op op, struct vmm_reply *reply, struct error *err)
{
	return vmm_call(vmm, &(struct vmm_call){ .request.op = op }, reply, err);
}

int vmm_map_ram(int vmm, int fd, enum ram_mode mode, struct error *err)
{
	struct vmm_call call = { .request = { .op = VMM_MAP_RAM, .ram_mode = mode } };
	vmm_attach(&call, VMM_FD_RAM, fd);
	return vmm_call(vmm, &call, NULL, err);
}

int vmm_open_stream(int vmm, struct vmm_call *call, struct error *err)
{
	int pair[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return error_errno(err, "making a socket");
	auto_fd int ours = pair[0];
	auto_fd int theirs = pair[1];

	vmm_attach(call, VMM_FD_STREAM, theirs);
	if (vmm_call(vmm, call, NULL, err) < 0)
		return error_result(err);
	return take_fd(&ours);
}
