/* The state file's envelope, and the machine's sections on their way to a KVM that takes all. */
#include "fuzz.h"
#include "machine/internal.h"
#include "made_up_kvm.h"

static void restore(struct machine *machine, int fd)
{
	struct error err;
	auto_state struct state state = { 0 };

	if (accepted(state_read(&state, fd, &err), &err))
		accepted(machine_restore(machine, &state, &err), &err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	struct guest_memory memory = { .size = VM_MIN_MEMORY };
	struct machine machine = {
		.memory = &memory,
		.arch = MADE_UP_ARCH,
		.vcpu_count = 1,
		.vcpus[0].machine = &machine,
	};
	struct error err;

	if (take_number(&input, 1) == 0) {
		auto_fd int fd = file_holding(input.data, input.size);
		restore(&machine, fd);
		return 0;
	}

	auto_state struct state state = { 0 };
	auto_fd int fd = file_holding("", 0);
	require(machine_save(&machine, &state, &err) == 0);
	patch(state.data, state.size, input);
	require(state_write(&state, fd, &err) == 0);
	restore(&machine, fd);
	return 0;
}
