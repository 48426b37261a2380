#include "cp.h"

#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

#include "base/util.h"
#include "client.h"
#include "command.h"
#include "scratch.h"
#include "terminal.h"

static volatile int transfer = -1;
static struct vmfork_copy_options request = { .size = sizeof(request), .socket = &transfer };

const struct option cp_options[] = {
	{ "chown", 0, "USER[:GROUP]", "Who is to own what is copied in (root)",
	  .text = &request.user },
	{ "stall-timeout", 0, "DURATION", "Give up if nothing moves for this long (5m)",
	  .duration = &request.stall_ms },
	{ 0 },
};

/* Cuts "VM:PATH" in two and returns PATH. NULL for a host path, which "./" makes of any name. */
static char *split_guest_path(char *operand)
{
	char *colon = operand + strcspn(operand, ":/");
	if (*colon != ':' || colon == operand || operand[0] == '.')
		return NULL;
	*colon = '\0';
	return colon + 1;
}

int copy_parse(struct copy *copy, char **operands)
{
	const char *from_guest = split_guest_path(operands[0]);
	const char *to_guest = split_guest_path(operands[1]);
	if (!from_guest == !to_guest)
		return fail("exactly one side of a copy must be VM:PATH; "
			    "write a host path that has a colon as ./PATH");

	*copy = from_guest ? (struct copy){ operands[0], from_guest, operands[1] }
			   : (struct copy){ operands[1], to_guest, operands[0], true };
	if (!*copy->host || !*copy->guest)
		return fail("the path %s is empty: give one",
			    *copy->host ? "in the VM" : "on the host");
	if (request.user && from_guest)
		return fail("--chown is for a copy into a VM; what comes out is yours");
	return 0;
}

static int transfer_tree(const struct copy *copy, const char *host, const char *guest_suffix)
{
	struct vmfork_store *store = client_open(VMFORK_OPEN_START_DAEMON);
	if (!store || signals_catch_to_cut(&transfer) < 0)
		return FAILED;
	/* As with Docker, a path in the guest starts from its root. */
	auto_free char *path =
		format_text("%s%s%s", *copy->guest == '/' ? "" : "/", copy->guest, guest_suffix);
	auto_outcome struct outcome outcome = { 0 };
	int status =
		copy->is_inward
			? vmfork_copy_in(store, copy->vm, host, path, &request, &outcome.error)
			: vmfork_copy_out(store, copy->vm, path, host, &request, &outcome.error);
	return signals_interruption() ? FAILED : outcome_check(&outcome, status);
}

/* The archive's one member is named for the source, or is "." for "DIR/." and "/". */
static int transfer_archive(const struct copy *copy)
{
	if (isatty(copy->is_inward ? STDIN_FILENO : STDOUT_FILENO))
		return fail("- stands for a tar archive, and a terminal is no place for one");
	auto_scratch char *scratch = signals_catch() < 0 ? NULL : scratch_create("cp");
	if (!scratch)
		return FAILED;

	auto_free char *tree = format_text("%s/tree", scratch),
		       *contents = format_text("%s/.", tree);
	auto_free char *source = allocated(strdup(copy->guest));
	const char *name = basename(source);
	const char *const unpack[] = { "tar", "-xpf-", "--no-same-owner", "-C", tree, NULL };
	const char *const pack[] = {
		"tar", "-cf-", "--owner=0", "--group=0",
		"-C",  tree,   "--",	    strcmp(name, "/") && strcmp(name, "..") ? name : ".",
		NULL
	};
	if (mkdir(tree, 0755) < 0)
		return fail("cannot make %s: %s", tree, strerror(errno));
	if (copy->is_inward && run_program(unpack, STDERR_FILENO) < 0)
		return FAILED;
	signals_release();
	if (transfer_tree(copy, copy->is_inward ? contents : tree, copy->is_inward ? "/" : "") < 0)
		return FAILED;
	signals_release();
	return copy->is_inward	     ? 0
	       : signals_catch() < 0 ? FAILED
				     : run_program(pack, STDOUT_FILENO);
}

int copy_run(const struct copy *copy)
{
	bool is_archive = !strcmp(copy->host, "-");
	int status = is_archive ? transfer_archive(copy) : transfer_tree(copy, copy->host, "");
	signals_die_if_interrupted();
	if (status == 0 && globals.json && (copy->is_inward || !is_archive))
		puts("{}");
	return status;
}

static int cp(char **operands)
{
	struct copy copy;
	return copy_parse(&copy, operands) < 0 ? FAILED : copy_run(&copy);
}

const struct command command_cp = {
	.name = "cp",
	.operands = "[VM:]SOURCE [VM:]DESTINATION",
	.summary = "Copy a file or a tree into or out of a VM; - is a tar archive",
	.min_operands = 2,
	.max_operands = 2,
	.options = cp_options,
	.run = cp,
};
