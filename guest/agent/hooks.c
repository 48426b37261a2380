#include "hooks.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "base/util.h"
#include "command.h"
#include "log.h"
#include "output.h"
#include "support.h"

#define HOOKS_DIR "/etc/vmfork/on-fork.d"
#define HOOK_TIMEOUT_S 30

static struct {
	struct frame identity;
	void (*done)(void);
	struct dirent **entries;
	int count, next;

	/* The hook that is running, if `output` is set. */
	char path[sizeof(HOOKS_DIR) + NAME_MAX + 1];
	struct command command;
	struct output *output;
} hooks;

static void run_next(void);

static void on_end(void *unused)
{
	const struct command *command = &hooks.command;
	(void)unused;

	output_finish(take_ptr(hooks.output));
	if (command->failure[0])
		log_line("a fork hook failed: %s", command->failure);
	else if (command->timed_out)
		log_line("the fork hook %s was killed after %d s", hooks.path, HOOK_TIMEOUT_S);
	else if (command->status != 0)
		log_line("the fork hook %s failed with status %u", hooks.path, command->status);
	run_next();
}

static int start_hook(struct error *err)
{
	auto_frame struct frame request = frame_request(AGENT_EXEC);
	frame_add(&request, "arg", "%s", hooks.path);
	frame_add(&request, "timeout_ms", "%d", HOOK_TIMEOUT_S * 1000);
	frame_add(&request, "env", "VMFORK_ID=%s", request_text(&hooks.identity, "id"));
	frame_add(&request, "env", "VMFORK_PARENT=%s", request_text(&hooks.identity, "parent"));
	frame_add(&request, "env", "VMFORK_INDEX=%s", request_text(&hooks.identity, "index"));

	int ends[2];
	if (pipe2(ends, O_CLOEXEC) < 0)
		return error_errno(err, "cannot create a pipe");
	auto_fd int reader = ends[0];
	auto_fd int writer = ends[1];

	hooks.command = (struct command){ .on_end = on_end };
	if (command_start(&hooks.command, &request, (int[]){ -1, writer, writer }, err) < 0)
		return error_result(err);
	hooks.output = output_new(take_fd(&reader), AGENT_STDOUT, true);
	output_route(hooks.output, NULL, NULL);
	return 0;
}

static void run_next(void)
{
	while (hooks.next < hooks.count) {
		(void)snprintf(hooks.path, sizeof(hooks.path), HOOKS_DIR "/%s",
			       hooks.entries[hooks.next++]->d_name);

		struct stat file;
		if (stat(hooks.path, &file) < 0 || !S_ISREG(file.st_mode))
			continue;

		struct error err;
		if (!(file.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH)))
			log_line("skipping the fork hook %s, which is not executable", hooks.path);
		else if (start_hook(&err) < 0)
			log_line("cannot start the fork hook %s: %s", hooks.path, err.message);
		else
			return;
	}
	hooks.done();
}

static int is_visible(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

static void list_hooks(void)
{
	for (int i = 0; i < hooks.count; i++)
		free(hooks.entries[i]);
	free(take_ptr(hooks.entries));

	hooks.next = 0;
	hooks.count = scandir(HOOKS_DIR, &hooks.entries, is_visible, alphasort);
	if (hooks.count < 0 && errno != ENOENT)
		log_line("cannot read " HOOKS_DIR ": %s", strerror(errno));
}

void hooks_run(const struct frame *request, void (*done)(void))
{
	frame_free(&hooks.identity);
	hooks.identity = *request;
	hooks.identity.payload =
		memcpy(allocate(request->size + 1), request->payload, request->size);
	hooks.done = done;

	list_hooks();
	if (!hooks.output)
		run_next();
}
