/* What a command is, and the options that every one of them takes. */
#pragma once

#include <limits.h>
#include <vmfork.h>

#include "options.h"

#define MANY INT_MAX

struct command {
	const char *name; /* One word, or two. */
	const char *operands;
	const char *summary; /* NULL for one that help leaves out. */
	int min_operands, max_operands;
	const struct option *options;
	const struct option *group_options; /* They go between the two words. */
	/* Options end at the first operand, and vmctl's own failure is EXIT_OWN_FAILURE. */
	bool runs_guest_command;
	bool streams_guest_command; /* Only the latter. */
	/* `operands` ends with NULL. Returns an exit status, or FAILED. */
	int (*run)(char **operands);
	/* Instead of `run`: called for every operand, even after one has FAILED. */
	int (*run_each)(struct vmfork_store *store, const char *operand);
	/* Instead of `run`, for a command about the others: it is given main.c's table. */
	int (*run_on_table)(const struct command *const *commands, char **operands);
};

struct globals {
	const char *store;
	bool json;
	bool require_reflink;
	bool help;
	bool has_dashes; /* A "--" came before the operands. */
};

extern struct globals globals;
extern const struct option global_options[];

/* These search a table that ends with NULL. A group is the first word of a two-word name. */
const struct command *find_command(const struct command *const *commands, const char *name);
/* The group's first command, or NULL if `word` names no group. */
const struct command *find_group(const struct command *const *commands, const char *word);
bool is_in_group(const struct command *command, const char *group);

extern const struct command command_attach, command_console, command_cp, command_daemon_start,
	command_daemon_stop, command_doctor, command_exec, command_export, command_import,
	command_stats, command_update, command_fork, command_inspect, command_logs, command_pause,
	command_ps, command_resume, command_rm, command_rmsnapshot, command_rollback, command_run,
	command_snapshot, command_snapshots, command_start, command_stop, command_store_create,
	command_tree, command_wait, command_hibernate, command_wake, command_port,
	command_port_forward, command_pull, command_push, command_build, command_images,
	command_rmi, command_prune, command_compose_up, command_compose_down, command_compose_stop,
	command_compose_ps, command_compose_logs, command_compose_exec, command_compose_fork,
	command_compose_config, command_events, command_metrics, command_version, command_help,
	command_prewarm, command_complete, command_diff, command_promote, command_commit,
	command_kill, command_restart, command_rename, command_top, command_unpause,
	command_volume_ls, command_volume_rm, command_system_df, command_compose_run,
	command_compose_restart, command_compose_start, command_compose_build, command_compose_pull,
	command_compose_cp, command_compose_port, command_compose_ls, command_compose_promote;
