/* The options that describe a process in the guest, which run and exec share. */
#pragma once

#include "options.h"

struct process_args {
	bool detach, interactive, tty;
	struct list env, env_files;
	const char *workdir, *user;
};

/* clang-format off */
#define PROCESS_OPTIONS(args) \
	{ "detach", 'd', NULL, "Return once it has started", .flag = &(args).detach }, \
	{ "interactive", 'i', NULL, "Pass stdin on", .flag = &(args).interactive }, \
	{ "tty", 't', NULL, "Give the command a terminal", .flag = &(args).tty }, \
	{ "env", 'e', "K[=V]", "Set a variable, or pass yours on", .list = &(args).env }, \
	{ "env-file", 0, "FILE", "Read variables from a file", .list = &(args).env_files }, \
	{ "workdir", 'w', "DIR", "The working directory", .text = &(args).workdir }, \
	{ "user", 'u', "USER[:GROUP]", "The user, by name or number", .text = &(args).user }
/* clang-format on */
