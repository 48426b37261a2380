/* test-caller ROOTFS: uses what libvmfork has for daemons, and then waits to be killed. */
#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <vmfork.h>

#define INPUT_SIZE 600000

static void check(int status, struct vmfork_error *const *error)
{
	if (status < 0)
		fprintf(stderr, "%s\n", vmfork_error_message(*error));
	assert(status == 0);
}

int main(int argc, char **argv)
{
	static char input[INPUT_SIZE];
	struct vmfork_open_options open = { sizeof(open), VMFORK_OPEN_START_DAEMON };
	struct vmfork_run_options run = { sizeof(run), VMFORK_RUN_OWNED, "parent", argv[argc - 1],
					  .memory = 128 << 20 };
	struct vmfork_fork_options fork = { sizeof(fork), VMFORK_FORK_OWNED, "child" };
	const char *const command[] = { "sh", "-c", "cat; echo problem >&2; exit 3", NULL };
	struct vmfork_result *list, *vm;
	struct vmfork_output *output;
	struct vmfork_store *store;
	struct vmfork_error *error;

	check(vmfork_open(&open, &store, &error), &error);
	check(vmfork_run(store, &run, NULL, &error), &error);
	check(vmfork_fork(store, "parent", &fork, NULL, &error), &error);
	fork = (struct vmfork_fork_options){ sizeof(fork), .name = "free" };
	check(vmfork_fork(store, "parent", &fork, NULL, &error), &error);

	memset(input, 'x', sizeof(input));
	check(vmfork_exec_wait(store, "child", command, NULL, input, sizeof(input), &output,
			       &error),
	      &error);
	printf("%d %zu %s", output->exit_status, strspn(output->out, "x"), output->err);
	vmfork_output_free(output);

	check(vmfork_list(store, NULL, &list, &error), &error);
	for (size_t i = 0; i < vmfork_result_count(list, "vms"); i++) {
		check(vmfork_result_object(list, "vms", i, &vm, &error), &error);
		printf("%s,", vmfork_result_string(vm, "name"));
		vmfork_result_free(vm);
	}
	fflush(stdout);
	return pause();
}
