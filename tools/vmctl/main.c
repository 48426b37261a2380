/* Finds the command, parses its options, and turns its outcome into an exit status. */
#include <fcntl.h>
#include <poll.h>
#include <string.h>

#include "base/util.h"
#include "client.h"
#include "help.h"

/* clang-format off */
static const struct command *const commands[] = {
	&command_run, &command_exec, &command_attach, &command_cp, &command_port,
	&command_port_forward, &command_fork, &command_prewarm, &command_diff, &command_promote,
	&command_pause, &command_resume, &command_unpause, &command_hibernate, &command_wake,
	&command_stop, &command_kill, &command_start, &command_restart, &command_wait,
	&command_rename, &command_rm, &command_snapshot, &command_snapshots, &command_rmsnapshot,
	&command_rollback, &command_export, &command_import, &command_update, &command_ps,
	&command_tree, &command_inspect, &command_top, &command_stats, &command_logs,
	&command_console, &command_events, &command_metrics, &command_volume_ls,
	&command_volume_rm, &command_system_df,
#ifdef WITH_IMAGES
	&command_pull, &command_push, &command_build, &command_commit, &command_images,
	&command_rmi, &command_prune, &command_compose_up, &command_compose_down, &command_compose_stop,
	&command_compose_start, &command_compose_restart, &command_compose_run,
	&command_compose_exec, &command_compose_cp, &command_compose_ps, &command_compose_ls,
	&command_compose_port, &command_compose_logs, &command_compose_build,
	&command_compose_pull, &command_compose_fork, &command_compose_promote,
	&command_compose_config,
#endif
	&command_doctor, &command_store_create, &command_daemon_start, &command_daemon_stop,
	&command_version, &command_help, &command_complete, NULL,
};
/* clang-format on */

static bool wants_version;

static const struct option leading_options[] = {
	{ "version", 'v', .flag = &wants_version },
	{ 0 },
};

static int run_each(const struct command *command, char **operands)
{
	struct vmfork_store *store = client_open(VMFORK_OPEN_START_DAEMON);
	if (!store)
		return FAILED;

	int status = 0;
	for (; *operands; operands++) {
		if (command->run_each(store, *operands) < 0)
			status = FAILED;
		fflush(stdout);
	}
	return status;
}

static int run_command(const struct command *command, char **words)
{
	auto_free char *name = format_text("vmctl %s", command->name);
	struct syntax syntax = { name,
				 { command->options, global_options },
				 command->runs_guest_command,
				 &globals.has_dashes };
	int count = options_parse(&syntax, words);
	if (count < 0)
		return FAILED;
	if (globals.help && count > 1 && command == &command_run && !globals.has_dashes)
		return fail("-h asks for help; --hostname sets the hostname");
	if (globals.help)
		return describe_command(command);

	auto_free char *line = usage(command);
	if (count < command->min_operands)
		return fail("too few arguments; usage: %s", line);
	if (count > command->max_operands)
		return fail("unexpected argument \"%s\"; usage: %s", words[command->max_operands],
			    line);
	if (command->run_on_table)
		return command->run_on_table(commands, words);
	return command->run ? command->run(words) : run_each(command, words);
}

static int dispatch(char **words, const struct command **command)
{
	static const struct syntax syntax = { "vmctl", { leading_options, global_options }, true };
	if (options_parse(&syntax, words) < 0)
		return FAILED;
	if (wants_version)
		return command_version.run(words);
	if (!words[0])
		return list_commands(commands, NULL);

	const struct command *first = find_group(commands, words[0]);
	const char *group = first ? *words++ : NULL;
	if (group) {
		auto_free char *name = format_text("vmctl %s", group);
		struct syntax between = { name, { first->group_options, global_options }, true };
		if (options_parse(&between, words) < 0)
			return FAILED;
	}
	if (!words[0])
		return globals.help
			       ? list_commands(commands, group)
			       : fail("%s needs a subcommand: see `vmctl help %s`", group, group);

	auto_free char *name = format_text("%s%s%s", group ? group : "", group ? " " : "", *words);
	*command = find_command(commands, name);
	return *command ? run_command(*command, words + 1) : unknown_command(name);
}

/* Otherwise the daemon's socket could become descriptor 1, and receive the output. */
static void fill_closed_streams(void)
{
	struct pollfd streams[] = { { STDIN_FILENO }, { STDOUT_FILENO }, { STDERR_FILENO } };
	poll(streams, ARRAY_SIZE(streams), 0);
	for (size_t i = 0; i < ARRAY_SIZE(streams); i++)
		if (streams[i].revents & POLLNVAL && open("/dev/null", O_RDWR) < 0)
			exit(EXIT_OWN_FAILURE);
}

static int flush_stdout(int status)
{
	if (fflush(stdout) == 0 && !ferror(stdout))
		return status;
	struct pollfd reader = { STDOUT_FILENO };
	if (errno == EPIPE || (poll(&reader, 1, 0) > 0 && reader.revents & POLLERR))
		return EXIT_BROKEN_PIPE;
	return fail("writing to stdout: %s", strerror(errno));
}

int main(int argc, char **argv)
{
	fill_closed_streams();
	/* A reader that leaves must not stop the work, or the restoring of the terminal. */
	signal(SIGPIPE, SIG_IGN);

	const struct command *command = NULL;
	int status = flush_stdout(dispatch(argv + (argc > 0), &command));
	client_close();
	if (status != FAILED)
		return status;
	bool speaks_for_guest =
		command && (command->runs_guest_command || command->streams_guest_command);
	return speaks_for_guest ? EXIT_OWN_FAILURE : EXIT_FAILURE;
}
