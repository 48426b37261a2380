/* vmctl export and import */
#include <string.h>

#include "base/util.h"
#include "client.h"
#include "command.h"

/* The daemon has another working directory. */
static int call_with_file(const char *method, const char *name, const char *path, const char *shown)
{
	if (!*path || !strcmp(path, "-"))
		return fail("FILE must be the path of a file, not \"%s\"", path);
	auto_free char *directory = *path == '/' ? NULL : getcwd(NULL, 0);
	if (*path != '/' && !directory)
		return fail("cannot find the working directory: %s", strerror(errno));
	auto_free char *absolute =
		directory ? format_text("%s/%s", directory, path) : format_text("%s", path);

	auto_json json_t *params = allocated(json_object());
	auto_outcome struct outcome outcome = { 0 };
	if (params_set_text(params, "name", name) < 0 ||
	    params_set_text(params, "path", absolute) < 0 ||
	    client_call(method, params, &outcome) < 0)
		return FAILED;
	outcome_print(&outcome, shown);
	return 0;
}

static int export(char **operands)
{
	return call_with_file("snapshot.export", operands[0], operands[1], operands[1]);
}

static int import(char **operands)
{
	return call_with_file("snapshot.import", operands[1], operands[0], operands[1]);
}

const struct command command_export = {
	.name = "export",
	.operands = "SNAPSHOT FILE",
	.summary = "Write a snapshot to one file, for another store",
	.min_operands = 2,
	.max_operands = 2,
	.run = export,
};

const struct command command_import = {
	.name = "import",
	.operands = "FILE NAME",
	.summary = "Make a snapshot from an exported file",
	.min_operands = 2,
	.max_operands = 2,
	.run = import,
};
