/* The logs of several VMs, woven together by the line. */
#include <poll.h>

#include "base/util.h"
#include "client.h"
#include "stack.h"
#include "terminal.h"

struct log {
	const char *service;
	size_t length;
	char line[16 * KIB]; /* A longer one is printed in parts. */
};

struct logs {
	size_t count;
	int width;
	struct log *each;
	struct pollfd *fds; /* One for each, and then the signals'. */
};

static void logs_free(struct logs *logs)
{
	for (size_t i = 0; i < logs->count; i++)
		close_fd(&logs->fds[i].fd);
	free(logs->fds);
	free(logs->each);
}

static void end_line(const struct logs *logs, struct log *log)
{
	while (log->length && log->line[log->length - 1] == '\r')
		log->length--;
	printf("%-*s | ", logs->width, log->service);
	fwrite(log->line, 1, log->length, stdout);
	putchar('\n');
	log->length = 0;
}

static void read_more(struct logs *logs, size_t index)
{
	char text[32 * KIB];
	struct log *log = &logs->each[index];
	ssize_t size = TEMP_FAILURE_RETRY(read(logs->fds[index].fd, text, sizeof(text)));

	for (ssize_t i = 0; i < size; i++) {
		if (text[i] != '\n')
			log->line[log->length++] = text[i];
		if (text[i] == '\n' || log->length == sizeof(log->line))
			end_line(logs, log);
	}
	if (size > 0)
		return;
	if (log->length)
		end_line(logs, log);
	close_fd(&logs->fds[index].fd);
}

static int open_logs(struct logs *logs, json_t *vms, json_t *params)
{
	logs->each = allocated(calloc(json_object_size(vms) + 1, sizeof(*logs->each)));
	logs->fds = allocated(calloc(json_object_size(vms) + 1, sizeof(*logs->fds)));

	const char *service;
	const json_t *vm;
	json_object_foreach (vms, service, vm) {
		auto_outcome struct outcome outcome = { 0 };
		if (client_call_vm("vm.logs", json_text(vm, "id"), allocated(json_copy(params)),
				   &outcome) < 0)
			return FAILED;
		logs->width = MAX(logs->width, (int)strlen(service));
		logs->each[logs->count].service = service;
		logs->fds[logs->count++] =
			(struct pollfd){ vmfork_result_take_fd(outcome.result), POLLIN };
	}
	logs->fds[logs->count] = (struct pollfd){ signals_fd(), POLLIN };
	return 0;
}

int stack_print_logs(json_t *vms, json_t *params)
{
	__attribute__((cleanup(logs_free))) struct logs logs = { 0 };
	if (open_logs(&logs, vms, params) < 0)
		return FAILED;

	for (size_t open = logs.count; open > 0 && fflush(stdout) == 0;) {
		if (TEMP_FAILURE_RETRY(poll(logs.fds, logs.count + 1, -1)) < 0)
			return fail("waiting for logs: %s", strerror(errno));
		if (logs.fds[logs.count].revents && signals_next() != SIGWINCH)
			return 1;
		for (size_t i = 0; i < logs.count; i++)
			if (logs.fds[i].revents) {
				read_more(&logs, i);
				open -= logs.fds[i].fd < 0;
			}
	}
	return 0;
}
