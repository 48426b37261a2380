/*
 * Boots a VM from a root file system, forks it, and prints the child's id.
 *
 *   cc fork.c $(pkg-config --cflags --libs vmfork) && ./a.out ROOTFS
 */
#include <stdio.h>
#include <vmfork.h>

int main(int argc, char **argv)
{
	struct vmfork_open_options options = { sizeof(options), VMFORK_OPEN_START_DAEMON };
	struct vmfork_run_options run = { sizeof(run) };
	struct vmfork_store *store = NULL;
	struct vmfork_result *parent = NULL, *forked = NULL;
	struct vmfork_error *error = NULL;

	run.rootfs = argc > 1 ? argv[1] : "rootfs";
	bool failed =
		vmfork_open(&options, &store, &error) < 0 ||
		vmfork_run(store, &run, &parent, &error) < 0 ||
		vmfork_fork(store, vmfork_result_string(parent, "id"), NULL, &forked, &error) < 0;
	if (failed)
		fprintf(stderr, "%s\n", vmfork_error_message(error));
	else
		puts(vmfork_result_item(forked, "children", 0));

	vmfork_error_free(error);
	vmfork_result_free(forked);
	vmfork_result_free(parent);
	vmfork_close(store);
	return failed;
}
