#include "daemon/ops/launch.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/socket.h>

#include "base/bitmap.h"
#include "base/io.h"
#include "daemon/host/boot_files.h"
#include "daemon/host/cgroup.h"
#include "daemon/host/jail.h"
#include "daemon/host/vmm_client.h"
#include "daemon/vm/agent_boot.h"
#include "daemon/vm/change.h"
#include "daemon/vm/job.h"
#include "daemon/vm/log_view.h"
#include "daemon/vm/network.h"
#include "daemon/vm/record.h"
#include "service/allocated.h"
#include "store/file_copy.h"

#define EXIT_TIMEOUT_S 3
/* A clone that is removed sooner than this costs no sync. */
#define SYNC_DELAY_NS NS_PER_S

int launch_init(struct launch *launch, struct vm *vm, const struct spec *spec, bool in_place,
		struct error *err)
{
	*launch = NO_LAUNCH;
	launch->vm = vm;
	launch->spec = spec_share(spec);

	if (in_place) {
		launch->dir = vm_open_dir(vm, err);
		return MIN(launch->dir, 0);
	}
	if (staging_create(&launch->staging, &host.store, err) < 0)
		return error_result(err);
	launch->dir = take_fd(&launch->staging.dir);
	return 0;
}

void launch_drop(struct launch *launch)
{
	jail_end(&launch->run.vmm);
	close_fd(&launch->vmm);
	premap_unref(&launch->premap);
	close_fd(&launch->dir);
	staging_drop(&launch->staging);
	spec_free(&launch->spec);
}

struct site launch_site(const struct launch *launch)
{
	return (struct site){ launch->spec.mounts, launch->vm->member.stack, launch->dir,
			      launch->pending };
}

static int serve_folders(const struct launch *launch, const json_t *mounts, struct error *err)
{
	struct site own = launch_site(launch);

	own.mounts = mounts;
	return folders_serve_anew(launch->visited ?: &own, launch->dir, launch->vmm,
				  launch->visited, err);
}

static int open_file(int *fd, int dir, const char *name, int flags, struct error *err)
{
	*fd = openat(dir, name, flags | O_CLOEXEC, 0600);
	return *fd < 0 ? error_errno(err, "opening its %s", name) : 0;
}

static int open_disks(struct disk_fds *disks, const struct spec *spec, int dir, struct error *err)
{
	for (size_t i = 0; i < VM_MAX_DISKS; i++) {
		bool is_writable = disk_is_writable(&spec->disks[i]);
		if (spec->disks[i].size && open_file(&disks->list[i], dir, disk_name(i),
						     is_writable ? O_RDWR : O_RDONLY, err) < 0)
			return error_result(err);
	}
	return 0;
}

/*
 * The VMM keeps its lock, in case a later daemon should wrongly take it for dead. A lock on a disk
 * would outlast the VMM: the kernel lets go of a ring's files in the background.
 */
static int open_exit_file(int *fd, int dir, struct error *err)
{
	if (open_file(fd, dir, FILE_EXIT, O_WRONLY | O_CREAT, err) < 0)
		return error_result(err);
	if (flock(*fd, LOCK_EX | LOCK_NB) < 0)
		return error_set(err, EBUSY, "its disk is in use by another VMM");
	if (ftruncate(*fd, 0) < 0)
		return error_errno(err, "emptying its " FILE_EXIT);

	/* So that the VMM can say why it ended, even if that is a full store. */
	(void)fallocate(*fd, FALLOC_FL_KEEP_SIZE, 0, sizeof(struct vmm_exit));
	return 0;
}

int launch_connect(struct launch *launch, struct error *err)
{
	struct new_vmm vmm;
	if (operation_check(err) < 0 || spare_take(&launch->spec, launch->source, &vmm, err) < 0)
		return error_result(err);
	launch->run.vmm = vmm.process;
	launch->vmm = vmm.socket;
	launch->premap = vmm.premap;
	launch->answers_due = vmm.has_answered ? 1 : 2;

	int result = network_connect(launch->vm, &launch->spec, &vmm.link, err);
	pool_give_up(&vmm.link);
	return result;
}

int launch_prefault(struct launch *launch, int snapshot, struct error *err)
{
	struct premap *learned = premap_open_learned(snapshot, launch->spec.memory, launch->premap);
	if (!learned)
		return 0;

	premap_unref(&launch->premap);
	launch->premap = learned;
	for (; launch->answers_due > 1; launch->answers_due--)
		if (vmm_receive(launch->vmm, NULL, err) < 0)
			return error_result(err);
	return premap_apply(learned, launch->vmm, err);
}

int launch_spawn(struct launch *launch, struct error *err)
{
	int dir = launch->dir;
	if ((launch->vmm < 0 && launch_connect(launch, err) < 0) ||
	    (launch->spec.cgroup
		     ? cgroup_move(launch->run.vmm.pid, launch->spec.cgroup, err)
		     : cgroup_limit(launch->run.vmm.cgroup, &launch->spec, true, err)) < 0)
		return error_result(err);

	__attribute__((cleanup(close_disks))) struct disk_fds disks = NO_DISK_FDS;
	auto_fd int log = -1, times = -1, exit = -1;
	if (open_disks(&disks, &launch->spec, dir, err) < 0 ||
	    open_file(&log, dir, FILE_LOG, O_WRONLY | O_CREAT | O_APPEND, err) < 0 ||
	    open_file(&times, dir, FILE_LOG_TIMES, O_WRONLY | O_CREAT | O_APPEND, err) < 0 ||
	    open_exit_file(&exit, dir, err) < 0)
		return error_result(err);

	auto_fd int listener = unix_listen(dir, FILE_CONTROL, SOCK_SEQPACKET);
	if (listener < 0)
		return error_errno(err, "making its control socket");

	struct vmm_call call = { .request = { .op = VMM_ATTACH,
					      .write_behind = host.store.reflink } };
	for (size_t i = 0; i < VM_MAX_DISKS; i++)
		vmm_attach(&call, vmm_fd_of_disk(i), disks.list[i]);
	vmm_attach(&call, VMM_FD_TAP, network_tap(launch->vm));
	vmm_attach(&call, VMM_FD_LOG, log);
	vmm_attach(&call, VMM_FD_LOG_TIMES, times);
	vmm_attach(&call, VMM_FD_EXIT, exit);
	vmm_attach(&call, VMM_FD_LISTENER, listener);
	return vmm_send(launch->vmm, &call, err);
}

/* Collects the answers to VMM_CREATE and VMM_ATTACH. */
static int await_machine(struct launch *launch, enum ram_mode mode, struct error *err)
{
	struct vmm_reply reply = { 0 };
	for (; launch->answers_due > 0; launch->answers_due--) {
		if (vmm_receive(launch->vmm, &reply, err) < 0)
			return error_result(err);
		launch->run.ram_address = reply.ram_address;
	}
	launch->run.ram = mode;
	return 0;
}

int launch_own_ram(struct launch *launch, struct error *err)
{
	auto_fd int ram = -1;
	if (open_file(&ram, launch->dir, FILE_RAM, O_RDWR, err) < 0 ||
	    await_machine(launch, RAM_OWN, err) < 0)
		return error_result(err);
	return vmm_map_ram(launch->vmm, ram, RAM_OWN, err);
}

int launch_borrow_ram(struct launch *launch, const struct frozen *frozen, struct error *err)
{
	if (await_machine(launch, RAM_BORROWED, err) < 0)
		return error_result(err);
	return frozen_lend(frozen, launch->premap ? &launch->premap->frozen : NULL, launch->vmm,
			   err);
}

int launch_borrow_draft(struct launch *launch, struct draft_layer draft, struct error *err)
{
	struct premap *premap = premap_open_draft(draft, launch->spec.memory, err);
	if (!premap)
		return error_result(err);

	int result = launch_borrow_ram(launch, &premap->frozen, err);
	premap_unref(&launch->premap);
	launch->premap = premap;
	return result;
}

int launch_frozen_ram(struct launch *launch, const struct frozen *frozen, enum ram_mode mode,
		      struct error *err)
{
	if (frozen_give(frozen, launch->dir, mode, err) < 0)
		return error_result(err);
	return mode == RAM_OWN ? launch_own_ram(launch, err)
			       : launch_borrow_ram(launch, frozen, err);
}

int launch_empty_ram(struct launch *launch, enum ram_mode mode, struct error *err)
{
	vm_remove_ram(launch->dir);
	int ram = file_create(launch->dir, FILE_RAM, launch->spec.memory, err);
	if (ram < 0)
		return ram;
	close(ram);
	if (mode == RAM_OWN)
		return launch_own_ram(launch, err);

	auto_frozen struct frozen frozen = NO_FROZEN;
	if (frozen_make(launch->dir, false, err) < 0 ||
	    frozen_open(&frozen, launch->dir, launch->spec.memory, err) < 0)
		return error_result(err);
	return launch_borrow_ram(launch, &frozen, err);
}

void launch_prefetch(const struct launch *launch, const struct working_set *set)
{
	if (launch->run.ram != RAM_OWN)
		return;
	auto_fd int ram = openat(launch->dir, FILE_RAM, O_RDONLY | O_CLOEXEC);
	working_set_prefetch(set, ram, launch->spec.memory);
}

int launch_restore(struct launch *launch, int state, struct error *err)
{
	struct vmm_call call = { .request = { .op = VMM_RESTORE,
					      .hold_traffic = launch->spec.agent } };
	vmm_attach(&call, VMM_FD_STATE, state);
	launch->run.greeting = GREETING_CLONED;
	launch->is_clone = true;
	if (vmm_call(launch->vmm, &call, NULL, err) < 0)
		return error_result(err);

	auto_json json_t *inherited = json_copy(launch->spec.mounts);
	while (launch->remounts.has_any && json_array_size(inherited) > launch->remounts.inherited)
		json_array_remove(inherited, launch->remounts.inherited);
	return serve_folders(launch, inherited, err);
}

static int load_kernel(struct launch *launch, struct error *err)
{
	struct vmm_call call = { .request = { .op = VMM_BOOT,
					      .cpu_level = launch->spec.cpu_level } };

	auto_fd int kernel = boot_open_kernel(&launch->spec, launch->dir, err);
	if (kernel < 0)
		return kernel;
	auto_fd int initramfs = boot_make_initramfs(&launch->spec, launch->dir, err);
	if (initramfs < 0 || boot_make_cmdline(&launch->spec, call.request.cmdline, err) < 0)
		return error_result(err);

	vmm_attach(&call, VMM_FD_KERNEL, kernel);
	vmm_attach(&call, VMM_FD_INITRD, initramfs);
	return vmm_call(launch->vmm, &call, NULL, err);
}

static int await_agent(struct launch *launch, struct error *err)
{
	auto_frame struct frame request =
		agent_boot(launch->vm, &launch->spec, launch->has_new_root);
	auto_fd int stream = agent_send(launch->vmm, &request, err);

	/* The new clients count from 1 again. */
	(void)unlinkat(launch->dir, FILE_PROGRESS, 0);
	if (stream < 0 || agent_await(stream, 0, NULL, err) < 0 ||
	    serve_folders(launch, launch->spec.mounts, err) < 0 ||
	    agent_mount_all(launch->vmm, &launch->spec, !launch->visited, err) < 0)
		return launch_explain(launch, err);
	launch_learn_working_set(launch->vm, NULL, &launch->run, 0);
	return 0;
}

int launch_boot(struct launch *launch, struct error *err)
{
	if (load_kernel(launch, err) < 0 || vmm_do(launch->vmm, VMM_RESUME, NULL, err) < 0)
		return error_result(err);
	return launch->spec.agent ? await_agent(launch, err) : 0;
}

int launch_start_init(struct launch *launch, struct error *err)
{
	if (!launch->spec.agent || !launch->spec.init)
		return 0;

	auto_frame struct frame request = frame_request(AGENT_START_INIT);
	frame_add(&request, "path", "%s", launch->spec.init);
	auto_fd int stream = agent_request(launch->vmm, &request, NULL, err);
	return stream < 0 ? launch_explain(launch, err) : 0;
}

int launch_main_command(struct launch *launch, struct exec_options options, int *stream,
			int *exit_status, struct error *err)
{
	if (!launch->spec.command)
		return 0;

	auto_frame struct frame request = agent_exec(&launch->spec, launch->spec.command, options);
	frame_add(&request, "main", "1");
	if (launch->spec.stop_signal)
		frame_add(&request, "stop_signal", "%d", launch->spec.stop_signal);

	auto_fd int started = agent_request(launch->vmm, &request, exit_status, err);
	if (started < 0)
		return launch_explain(launch, err);
	if (!options.detach)
		*stream = take_fd(&started);
	return 0;
}

int launch_explain(struct launch *launch, struct error *err)
{
	if (err->code != EHOSTDOWN && err->code != ETIMEDOUT)
		return error_result(err);

	struct error cause = *err;
	const char *reason = cause.message;
	if (err->code == EHOSTDOWN && launch_await_exit(&launch->run.vmm))
		reason = launch_read_exit(&launch->run, launch->dir) == VM_FAILED
				 ? launch->run.error
				 : "the guest powered off before it was ready";

	auto_json json_t *tail = vm_log_tail(launch->dir);
	if (json_string_length(tail) == 0)
		return error_set(err, cause.code, "%s", reason);
	return error_set(err, cause.code, "%s; its last console lines:\n%s", reason,
			 json_string_value(tail));
}

int launch_record(struct launch *launch, enum vm_state state, struct error *err)
{
	launch->recorded = state;
	launch->vm->recorded = VM_NEW;
	if (network_publish(launch->vm, err) < 0 ||
	    record_write(launch->vm, &launch->spec, &launch->run, state, launch->dir, err) < 0)
		return error_result(err);

	/* A guest that has already finished is still a VM: JOB_EXIT will find it stopped. */
	if (launch->vmm >= 0 && vmm_do(launch->vmm, VMM_DETACH, NULL, err) < 0 &&
	    err->code != EHOSTDOWN)
		return error_result(err);
	return 0;
}

void launch_hand_over(struct launch *launch)
{
	struct vm *vm = launch->vm;

	vm_set_spec(vm, &launch->spec);
	vm_set_run(vm, launch->run);
	vm->recorded = launch->recorded;
	launch->run = NEW_RUN;
	if (vm->steady == VM_NEW)
		job_schedule(vm, JOB_SYNC, now_ns() + SYNC_DELAY_NS);
	if (launch->is_clone)
		spare_expect(vm, true);
}

static void keep_working_set(void *context, uint64_t *sample, uint64_t pages)
{
	struct vm **learners = context;

	for (struct vm **vm = learners; *vm; vm++) {
		struct working_set set = { 0 };
		if (sample)
			set = working_set_from_pages(sample + bitmap_words(pages, 1),
						     &(uint64_t){ 0 }, pages);
		pthread_mutex_lock(&(*vm)->lock);
		if (set.count > 0)
			(*vm)->working_set = set;
		pthread_mutex_unlock(&(*vm)->lock);
		vm_unref(vm);
	}
	free(sample);
	free((void *)learners);
}

void launch_learn_working_set(struct vm *vm, struct vm *parent, const struct vm_run *run,
			      int delay_ms)
{
	struct vm **learners = allocated(calloc(3, sizeof(struct vm *)));
	struct mapping mapping = { run->vmm.pid, run->ram_address,
				   MIN(vm->spec.memory / RAM_PAGE, MAX_SAMPLED_PAGES) };

	learners[0] = vm_ref(vm);
	learners[1] = parent ? vm_ref(parent) : NULL;
	pagemap_sample((struct sample_job){ mapping, delay_ms, delay_ms, .done = keep_working_set,
					    (void *)learners });
}

bool launch_await_exit(const struct process *vmm)
{
	return vmm->pidfd < 0 ||
	       wait_for(vmm->pidfd, POLLIN, now_ns() + EXIT_TIMEOUT_S * NS_PER_S) == 0;
}

enum vm_state launch_read_exit(struct vm_run *run, int dir)
{
	bool lacked_memory = cgroup_ran_out_of_memory(run->vmm.cgroup);
	int signal = jail_reap(&run->vmm);

	struct vmm_exit record = { 0 };
	auto_fd int fd = openat(dir, FILE_EXIT, O_RDONLY | O_CLOEXEC);
	bool recorded = fd >= 0 && read_full(fd, &record, sizeof(record)) == 0;
	bool clean = recorded ? record.reason == VMM_EXIT_POWER_OFF : run->stop_requested;

	run->exit_code = recorded && record.exit_status >= 0 ? record.exit_status & 0xff : -1;
	run->greeting = GREETING_NONE;
	if (clean)
		run->error[0] = '\0';
	else if (recorded)
		(void)snprintf(run->error, sizeof(run->error), "%.255s", record.message);
	else if (lacked_memory)
		copy_text(run->error, "its VMM was killed at the limit of --host-memory");
	else if (signal)
		(void)snprintf(run->error, sizeof(run->error),
			       "its VMM was killed by signal %d (%s)", signal, sigdescr_np(signal));
	else
		(void)snprintf(run->error, sizeof(run->error),
			       "its VMM is gone: it was killed, or the host restarted");
	return clean ? VM_STOPPED : VM_FAILED;
}
