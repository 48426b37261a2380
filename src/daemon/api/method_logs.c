/* vm.logs: a thread copies the VM's log to a socket, and may follow it as it grows. */
#include <fcntl.h>
#include <sys/inotify.h>
#include <sys/socket.h>

#include "base/io.h"
#include "daemon/api/call.h"
#include "service/allocated.h"

struct reader {
	struct vm *vm;
	int log;
	int output;
	int changes; /* An inotify descriptor if following, or -1. */
};

static void reader_free(struct reader **pointer)
{
	struct reader *reader = *pointer;
	if (!reader)
		return;
	close_fd(&reader->log);
	close_fd(&reader->output);
	close_fd(&reader->changes);
	vm_unref(&reader->vm);
	free(reader);
}

#define auto_reader __attribute__((cleanup(reader_free)))

/* Up to the end that the log has now. Returns false if the client has gone. */
static bool copy_console(struct reader *reader, off_t *offset)
{
	char text[32 * KIB];

	for (off_t end = lseek(reader->log, 0, SEEK_END); *offset < end;) {
		/* The VMM turns old text into a hole. */
		off_t start = lseek(reader->log, *offset, SEEK_DATA);
		ssize_t size = start < 0 ? 0 : pread(reader->log, text, sizeof(text), start);
		if (size <= 0)
			break;
		if (send_with_fds(reader->output, text, (size_t)size, NULL, 0) < 0)
			return false;
		*offset = start + size;
	}
	return true;
}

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
	off_t offset = 0;

	while (reader->changes >= 0 && copy_console(reader, &offset) &&
	       vm_await(reader->vm, is_complete, wait, &ignored) == 0 &&
	       read(reader->changes, events, sizeof(events)) > 0)
		continue;
	copy_console(reader, &offset);
	return NULL;
}

static bool is_in_store(const struct vm *vm)
{
	return vm->steady != VM_NEW;
}

int method_logs(struct call *call, struct error *err)
{
	auto_reader struct reader *reader = allocated(malloc(sizeof(*reader)));
	*reader = (struct reader){ call_find(call, err), -1, -1, -1 };

	if (!reader->vm || vm_await(reader->vm, is_in_store, WAIT_UNLESS(call->socket), err) < 0)
		return error_result(err);
	auto_fd int dir = vm_open_dir(reader->vm, err);
	if (dir < 0)
		return error_result(err);

	int pair[2];
	reader->log = openat(dir, FILE_LOG, O_RDONLY | O_CLOEXEC);
	if (reader->log < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return error_errno(err, "opening the log of %s", reader->vm->name);
	call->result_fd = pair[0];
	reader->output = pair[1];

	if (param_flag(call, "follow")) {
		reader->changes = inotify_init1(IN_CLOEXEC);
		if (reader->changes < 0 ||
		    inotify_add_watch(reader->changes, fd_path(reader->log, NULL).text, IN_MODIFY) <
			    0)
			return error_errno(err, "following the log of %s", reader->vm->name);
	}

	if (thread_start(read_log, reader, err) < 0)
		return error_result(err);
	reader = NULL;
	return 0;
}
