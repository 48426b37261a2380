/* Finds and reads a project's Compose files. See docs/compose.md. */
#pragma once

#include <jansson.h>

#include "options.h"

struct project {
	bool has_no_dependencies; /* Set by the caller: only the services that are named are read.
				   */
	char *name;
	char *origin; /* The stack that it is a fork of, or else its name. Set by plan_begin(). */
	char *directory; /* Absolute. Relative paths in the files start here. */
	json_t *variables;
	json_t *model;	  /* The files, merged. */
	json_t *enabled;  /* The services of `model` that the profiles allow. */
	json_t *services; /* As service.h describes them, each after those that it depends on. */
};

void project_free(struct project *project);
#define auto_project __attribute__((cleanup(project_free)))

/* What goes between `compose` and its subcommand. */
extern const struct option project_options[];

/* These return 0 or FAILED. This one sets only the name, and needs no file if that was given. */
int project_identify(struct project *project);
/* Reads the services `names`, or with none all that the profiles allow, and what they depend on. */
int project_load(struct project *project, char **names);
