/* vm.logs: a thread copies the VM's log to a socket, and may follow it as it grows. */
#include <fcntl.h>
#include <poll.h>
#include <sys/inotify.h>
#include <sys/socket.h>

#include "base/io.h"
#include "daemon/api/call.h"
#include "daemon/watch/restart.h"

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

/* Until the VMM exits. Returns false if the client has gone. */
static bool follow(struct reader *reader, int pidfd, off_t *offset)
{
	struct pollfd fds[] = {
		{ .fd = pidfd, .events = POLLIN },
		{ .fd = reader->output },
		{ .fd = reader->changes, .events = POLLIN },
	};

	while (!fds[0].revents) {
		char events[4096];
		if (!copy_console(reader, offset) ||
		    TEMP_FAILURE_RETRY(poll(fds, ARRAY_SIZE(fds), -1)) < 0 || fds[1].revents ||
		    (fds[2].revents && read(reader->changes, events, sizeof(events)) < 0))
			return false;
	}
	return true;
}

static void *read_log(void *argument)
{
	auto_reader struct reader *reader = argument;
	off_t offset = 0;

	while (reader->changes >= 0 && copy_console(reader, &offset)) {
		auto_fd int pidfd = lifecycle_hold_vmm(reader->vm, reader->output);
		if (pidfd < 0 && !restart_await(reader->vm, reader->output))
			break;
		if (pidfd >= 0 && !follow(reader, pidfd, &offset))
			return NULL;
	}
	copy_console(reader, &offset);
	return NULL;
}

int method_logs(struct call *call, struct error *err)
{
	auto_reader struct reader *reader = malloc(sizeof(*reader));
	if (!reader)
		return error_errno(err, "reading a log");
	*reader = (struct reader){ call_find(call, err), -1, -1, -1 };

	auto_fd int dir = reader->vm ? vm_open_dir(reader->vm, err) : -1;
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
