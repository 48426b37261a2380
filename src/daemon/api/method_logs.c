/* vm.logs: a thread copies the VM's log to a socket, and may follow it as it grows. */
#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/socket.h>

#include "base/io.h"
#include "daemon/api/call.h"
#include "daemon/vm/log_view.h"
#include "service/allocated.h"

struct reader {
	struct vm *vm;
	struct log_view view;
	int output;
	int changes; /* An inotify descriptor if following, or -1. */
};

static void reader_free(struct reader **pointer)
{
	struct reader *reader = *pointer;
	if (!reader)
		return;
	close_fd(&reader->view.log);
	close_fd(&reader->view.times);
	close_fd(&reader->output);
	close_fd(&reader->changes);
	vm_unref(&reader->vm);
	free(reader);
}

#define auto_reader __attribute__((cleanup(reader_free)))

/* The operation that ends a VM may go on to schedule its restart. */
static bool is_complete(const struct vm *vm)
{
	return vm_has_ended(vm) && !vm->is_acquired && !vm->restarts.due;
}

static void *read_log(void *argument)
{
	struct error ignored; /* The client has gone. */
	auto_reader struct reader *reader = argument;
	struct wait wait = { reader->output, reader->changes, NO_DEADLINE };
	char events[4096];

	while (reader->changes >= 0 && log_view_send(&reader->view, reader->output) &&
	       vm_await(reader->vm, is_complete, wait, &ignored) == 0 &&
	       read(reader->changes, events, sizeof(events)) > 0)
		continue;
	log_view_send(&reader->view, reader->output);
	return NULL;
}

static bool is_in_store(const struct vm *vm)
{
	return vm->steady != VM_NEW;
}

int method_logs(struct call *call, struct error *err)
{
	auto_reader struct reader *reader = allocated(malloc(sizeof(*reader)));
	*reader = (struct reader){
		call_find(call, err), { -1, -1, param_flag(call, "timestamps") }, -1, -1
	};

	if (!reader->vm || vm_await(reader->vm, is_in_store, WAIT_UNLESS(call->socket), err) < 0)
		return error_result(err);
	auto_fd int dir = vm_open_dir(reader->vm, err);
	if (dir < 0)
		return error_result(err);

	int pair[2];
	reader->view.log = openat(dir, FILE_LOG, O_RDONLY | O_CLOEXEC);
	if (reader->view.log < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return error_errno(err, "opening the log of %s", reader->vm->name);
	call->result_fd = pair[0];
	reader->output = pair[1];
	reader->view.times = openat(dir, FILE_LOG_TIMES, O_RDONLY | O_CLOEXEC);
	if (param(call, "since_ms"))
		log_view_skip_to_time(&reader->view, param_number(call, "since_ms", 0) * NS_PER_MS);
	if (param(call, "tail"))
		log_view_skip_to_tail(&reader->view, param_number(call, "tail", 0));

	reader->view.offset = MAX(reader->view.offset, (off_t)param_number(call, "offset", 0));
	reader->view.offset =
		MAX(reader->view.offset, lseek(reader->view.log, reader->view.offset, SEEK_DATA));
	call->result = json_pack("{sI}", "offset", (json_int_t)reader->view.offset);

	if (param_flag(call, "follow")) {
		reader->changes = inotify_init1(IN_CLOEXEC);
		if (reader->changes < 0 ||
		    inotify_add_watch(reader->changes, fd_path(reader->view.log, NULL).text,
				      IN_MODIFY) < 0)
			return error_errno(err, "following the log of %s", reader->vm->name);
	}

	if (thread_start(read_log, reader, err) < 0)
		return error_result(err);
	reader = NULL;
	return 0;
}
