/* The state file's envelope, and the machine's sections on their way to a KVM that takes all. */
#include "fuzz.h"
#include "machine/internal.h"

int __wrap_ioctl(int fd, unsigned long request, void *argument);

/* Reads as much of the argument as KVM would. */
int __wrap_ioctl(int fd, unsigned long request, void *argument)
{
	static char copy[sizeof(struct cpuid) + sizeof(struct msrs)];
	const struct msrs *msrs = argument;
	const struct cpuid *cpuid = argument;
	(void)fd;

	if (request == KVM_GET_MSRS || request == KVM_SET_MSRS) {
		require(msrs->count <= MAX_MSRS);
		return (int)msrs->count;
	}
	if (request == KVM_SET_CPUID2)
		require(cpuid->count <= MAX_CPUID_ENTRIES);
	if (_IOC_DIR(request) & _IOC_WRITE)
		memcpy(copy, argument, _IOC_SIZE(request));
	return 0;
}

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
		.cpuid = { 3, 0, { { 0x1 }, { 0x7 }, { 0xb } } },
		.msr_count = 2,
		.msrs = { MSR_IA32_MISC_ENABLE, MSR_IA32_TSC_DEADLINE },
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
