#include "vmm/control.h"

#include <fcntl.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/util.h"
#include "vmm/filter.h"

struct client {
	struct watch watch;
	struct control *control;
};

struct call {
	struct control *control;
	struct client *client;
	struct vmm_request request;
	int fds[VMM_FD_COUNT];
	struct vmm_reply reply;
};

static void update_running(struct control *control)
{
	bool should_run = !control->paused && !control->freezer;

	if (should_run && !control->vmm->running)
		vmm_resume(control->vmm);
	else if (!should_run && control->vmm->running)
		vmm_pause(control->vmm);
}

/* Until it is attached it may be kept as a spare, which ps(1) should not show as a VM. */
static int do_create(struct call *call, struct error *err)
{
	prctl(PR_SET_NAME, "vmfork-spare");
	return vmm_create(call->control->vmm, call->fds[VMM_FD_KVM], call->request.cpus,
			  call->request.memory, err);
}

static int do_attach(struct call *call, struct error *err)
{
	struct control *control = call->control;

	prctl(PR_SET_NAME, "vmfork-vmm");
	if (vmm_attach_files(control->vmm, call->fds, call->request.write_behind, err) < 0 ||
	    filter_tighten(err) < 0)
		return error_result(err);
	control->listener.fd = take_fd(&call->fds[VMM_FD_LISTENER]);
	return loop_add(control->loop.fd, &control->listener, EPOLLIN, err);
}

static int do_boot(struct call *call, struct error *err)
{
	call->request.cmdline[VM_MAX_CMDLINE - 1] = '\0';
	struct boot_source source = { call->fds[VMM_FD_KERNEL], call->fds[VMM_FD_INITRD],
				      call->request.cmdline, call->request.cpu_level };
	return vmm_boot(call->control->vmm, source, err);
}

static int do_restore(struct call *call, struct error *err)
{
	net_hold(&call->control->vmm->net, call->request.hold_traffic);
	return vmm_restore(call->control->vmm, call->fds[VMM_FD_STATE], err);
}

static int do_map_ram(struct call *call, struct error *err)
{
	enum ram_mode mode = call->request.ram_mode == RAM_OWN ? RAM_OWN : RAM_BORROWED;
	struct control *control = call->control;

	remap_forget_all(&control->remap);
	if (mode == RAM_OWN && control->tracker == call->client)
		return remap_own(&control->remap, &call->fds[VMM_FD_RAM], err);
	return guest_memory_map(&control->vmm->memory, call->fds[VMM_FD_RAM], mode, err);
}

static int do_map_layer(struct call *call, struct error *err)
{
	return guest_memory_map_layer(&call->control->vmm->memory, call->fds[VMM_FD_RAM],
				      &call->request.runs, err);
}

static int do_prefault(struct call *call, struct error *err)
{
	return vmm_prefault(call->control->vmm, &call->request.runs, call->request.for_writing,
			    err);
}

static int do_save_ram(struct call *call, struct error *err)
{
	return vmm_save_ram(call->control->vmm, call->fds[VMM_FD_RAM], &call->request.runs, err);
}

static int do_detach(struct call *call, struct error *err)
{
	(void)err;
	call->control->starter = NULL;
	remap_schedule(&call->control->remap);
	return 0;
}

static int do_pause_or_resume(struct call *call, struct error *err)
{
	(void)err;
	call->control->paused = call->request.op == VMM_PAUSE;
	update_running(call->control);
	return 0;
}

static int do_track(struct call *call, struct error *err)
{
	if (remap_finish_owning(&call->control->remap, err) < 0)
		return error_result(err);
	remap_postpone(&call->control->remap);
	if (vmm_track_writes(call->control->vmm, !call->request.disk_only, err) < 0)
		return error_result(err);
	call->control->tracker = call->client;
	call->reply.has_history = call->control->vmm->has_history;
	return 0;
}

static int need_tracking(const struct call *call, struct error *err)
{
	if (call->control->tracker != call->client)
		return error_set(err, EINVAL, "this connection is not tracking writes");
	return 0;
}

static int do_map_later(struct call *call, struct error *err)
{
	bool is_layer = call->request.op == VMM_MAP_LAYER_LATER;
	if (need_tracking(call, err) < 0)
		return error_result(err);
	return remap_add(&call->control->remap, &call->fds[VMM_FD_RAM],
			 is_layer ? &call->request.runs : NULL, err);
}

static int do_collect(struct call *call, struct error *err)
{
	if (need_tracking(call, err) < 0 || vmm_gather_writes(call->control->vmm, err) < 0)
		return error_result(err);
	remap_forget_dirty(&call->control->remap);
	return vmm_collect_writes(call->control->vmm, call->fds[VMM_FD_DIRTY], err);
}

static int do_freeze(struct call *call, struct error *err)
{
	struct control *control = call->control;
	bool was_running = control->vmm->running;

	control->freezer = call->client;
	update_running(control);
	control->frozen_at = was_running ? control->vmm->paused_at : now_ns();

	/* In this order: KVM may write to guest RAM while its state is read. */
	if (vmm_save(control->vmm, call->fds[VMM_FD_STATE], err) < 0)
		return error_result(err);
	return do_collect(call, err);
}

static void thaw(struct control *control)
{
	control->freezer = NULL;
	update_running(control);
	vmm_unmap_retired_ram(control->vmm);
}

static int do_thaw(struct call *call, struct error *err)
{
	(void)err;
	call->reply.frozen_ns = now_ns() - call->control->frozen_at;
	thaw(call->control);
	return 0;
}

static int do_connect(struct call *call, struct error *err)
{
	return vsock_connect(&call->control->vmm->vsock, take_fd(&call->fds[VMM_FD_STREAM]),
			     call->request.port, call->request.background, err);
}

static int do_set_tap(struct call *call, struct error *err)
{
	return net_set_tap(&call->control->vmm->net, take_fd(&call->fds[VMM_FD_TAP]), err);
}

static int do_admit_traffic(struct call *call, struct error *err)
{
	(void)err;
	net_hold(&call->control->vmm->net, false);
	return 0;
}

static int do_hold_traffic(struct call *call, struct error *err)
{
	(void)err;
	call->control->holder = call->client;
	net_hold(&call->control->vmm->net, true);
	return 0;
}

static int do_reset_inherited(struct call *call, struct error *err)
{
	vsock_reset_inherited(&call->control->vmm->vsock);
	return do_admit_traffic(call, err);
}

static int do_console(struct call *call, struct error *err)
{
	call->control->consoles++;
	return serial_join(&call->control->vmm->serial, take_fd(&call->fds[VMM_FD_STREAM]), err);
}

#define FD(name) (1U << VMM_FD_##name)
#define IN(stage) (1U << STAGE_##stage)
#define NOT_RUNNING (IN(CREATED) | IN(ATTACHED) | IN(MAPPED) | IN(STILL))
#define LOADED (IN(STILL) | IN(RUNNING))

static const struct operation {
	int (*run)(struct call *call, struct error *err);
	uint32_t stages; /* Those in which it is allowed. */
	uint32_t needed_fds;
	enum control_stage reaches;
} operations[] = {
	[VMM_CREATE] = { do_create, IN(EMPTY), FD(KVM), STAGE_CREATED },
	[VMM_ATTACH] = { do_attach, IN(CREATED), FD(LOG) | FD(EXIT) | FD(LISTENER),
			 STAGE_ATTACHED },
	[VMM_MAP_RAM] = { do_map_ram, NOT_RUNNING, FD(RAM) },
	[VMM_MAP_LAYER] = { do_map_layer, NOT_RUNNING, FD(RAM) },
	[VMM_PREFAULT] = { do_prefault, IN(CREATED) },
	[VMM_BOOT] = { do_boot, IN(MAPPED), FD(KERNEL), STAGE_STILL },
	[VMM_RESTORE] = { do_restore, IN(MAPPED), FD(STATE), STAGE_STILL },
	[VMM_DETACH] = { do_detach, LOADED },
	[VMM_STATUS] = { NULL, LOADED },
	[VMM_PAUSE] = { do_pause_or_resume, LOADED },
	[VMM_RESUME] = { do_pause_or_resume, LOADED },
	[VMM_TRACK] = { do_track, LOADED },
	[VMM_COLLECT] = { do_collect, LOADED, FD(DIRTY) },
	[VMM_SAVE_RAM] = { do_save_ram, LOADED, FD(RAM) },
	[VMM_FREEZE] = { do_freeze, LOADED, FD(DIRTY) | FD(STATE) },
	[VMM_THAW] = { do_thaw, LOADED },
	[VMM_CONNECT] = { do_connect, LOADED, FD(STREAM) },
	[VMM_RESET_INHERITED] = { do_reset_inherited, LOADED },
	[VMM_CONSOLE] = { do_console, LOADED, FD(STREAM) },
	[VMM_SET_TAP] = { do_set_tap, LOADED },
	[VMM_GET_TAP] = { NULL, LOADED },
	[VMM_ADMIT_TRAFFIC] = { do_admit_traffic, LOADED },
	[VMM_HOLD_TRAFFIC] = { do_hold_traffic, LOADED },
	[VMM_MAP_RAM_LATER] = { do_map_later, LOADED, FD(RAM) },
	[VMM_MAP_LAYER_LATER] = { do_map_later, LOADED, FD(RAM) },
};

static enum control_stage current_stage(const struct control *control)
{
	if (control->stage == STAGE_ATTACHED && control->vmm->memory.mode)
		return STAGE_MAPPED;
	return control->vmm->running ? STAGE_RUNNING : control->stage;
}

static int dispatch(struct call *call, struct error *err)
{
	const struct vmm_request *request = &call->request;
	struct control *control = call->control;

	if (request->op < VMM_CREATE || request->op >= ARRAY_SIZE(operations))
		return error_set(err, ENOTSUP,
				 "its VMM speaks version %d, which has no operation %u; restart it",
				 VMM_PROTOCOL_VERSION, request->op);

	const struct operation *operation = &operations[request->op];
	if (!(operation->stages & 1U << current_stage(control)) ||
	    operation->needed_fds & ~request->fd_mask)
		return error_set(err, EINVAL, "operation %u is out of turn or lacks a descriptor",
				 request->op);
	if (operation->run && operation->run(call, err) < 0)
		return error_result(err);

	control->stage = MAX(control->stage, operation->reaches);
	return 0;
}

/* Returns false if the client has gone. */
static bool receive(struct call *call)
{
	int fds[VMM_FD_COUNT];
	size_t count = ARRAY_SIZE(fds);
	ssize_t size = recv_with_fds(call->client->watch.fd, &call->request, sizeof(call->request),
				     fds, &count);

	size_t next = 0;
	for (unsigned i = 0; i < VMM_FD_COUNT; i++) {
		if (next == count)
			call->request.fd_mask &= ~(1U << i);
		call->fds[i] = call->request.fd_mask & 1U << i ? fds[next++] : -1;
	}
	while (next < count)
		close(fds[next++]);
	return size > 0;
}

static void drop_client(struct client *client)
{
	struct control *control = client->control;

	if (control->starter == client)
		_exit(EXIT_FAILURE);
	if (control->freezer == client)
		thaw(control);
	if (control->holder == client) {
		control->holder = NULL;
		net_hold(&control->vmm->net, false);
	}
	if (control->tracker == client) {
		control->tracker = NULL;
		remap_schedule(&control->remap);
	}
	loop_close(control->loop.fd, &client->watch);
	free(client);
}

/* Never waits: a client that does not read its replies is dropped. */
static bool send_reply(struct call *call)
{
	const struct vmm *vmm = call->control->vmm;
	struct vmm_reply *reply = &call->reply;

	reply->paused = call->control->paused;
	reply->ram_mode = vmm->memory.mode;
	reply->ram_address = (uintptr_t)vmm->memory.base;
	reply->last_frame_at = vmm->net.last_frame_at;
	reply->activity =
		vmm->net.last_frame_at + vmm->vsock.clients_ever + call->control->consoles;
	reply->clients = vsock_count_clients(&vmm->vsock) + serial_has_console(&vmm->serial);

	bool has_tap = call->request.op == VMM_GET_TAP && !reply->error && vmm->net.tap.fd >= 0;
	return send_with_fds(call->client->watch.fd, reply, sizeof(*reply), &vmm->net.tap.fd,
			     has_tap) == 0;
}

void control_tell_starter(const struct control *control, const char *reason)
{
	struct vmm_reply reply = { .error = EIO };

	(void)snprintf(reply.message, sizeof(reply.message), "%s", reason);
	if (control->starter)
		send_with_fds(control->starter->watch.fd, &reply, sizeof(reply), NULL, 0);
}

static void on_client(struct watch *watch, uint32_t events)
{
	(void)events;
	struct client *client = container_of(watch, struct client, watch);
	struct call call = { .control = client->control, .client = client };
	struct error err;

	bool connected = receive(&call);
	if (connected && dispatch(&call, &err) < 0) {
		call.reply.error = (uint32_t)err.code;
		(void)snprintf(call.reply.message, sizeof(call.reply.message), "%.500s",
			       err.message);
	}
	for (size_t i = 0; i < VMM_FD_COUNT; i++)
		close_fd(&call.fds[i]);

	if (!connected || !send_reply(&call))
		drop_client(client);
}

static struct client *add_client(struct control *control, int fd, struct error *err)
{
	struct client *client = malloc(sizeof(*client));
	if (client && fcntl(fd, F_SETFL, O_NONBLOCK) == 0) {
		*client = (struct client){ { fd, on_client }, control };
		if (loop_add(control->loop.fd, &client->watch, EPOLLIN, err) == 0)
			return client;
	} else {
		error_format_errno(err, "accepting a connection");
	}
	free(client);
	close(fd);
	return NULL;
}

/* A client that cannot be added finds its connection closed. */
static void on_listener(struct watch *watch, uint32_t events)
{
	(void)events;
	struct error ignored;
	int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC);
	if (fd >= 0)
		add_client(container_of(watch, struct control, listener), fd, &ignored);
}

static void on_loop(struct watch *loop, uint32_t events)
{
	struct watch *watch = loop_next(loop->fd, 0, &events);
	if (watch)
		watch->ready(watch, events);
}

int control_init(struct control *control, struct vmm *vmm, int first_client, struct error *err)
{
	*control = (struct control){
		.vmm = vmm,
		.loop = { loop_create(err), on_loop },
		.listener = { -1, on_listener },
		.paused = true,
	};
	if (control->loop.fd < 0 || loop_add(vmm->host.loop, &control->loop, EPOLLIN, err) < 0 ||
	    remap_init(&control->remap, vmm, control->loop.fd, err) < 0)
		return error_result(err);

	control->starter = add_client(control, first_client, err);
	return control->starter ? 0 : error_result(err);
}
