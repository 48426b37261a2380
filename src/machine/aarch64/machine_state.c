/* Saves and restores the machine. Its counter goes on from where it stopped. */
#include "arm.h"

#define MIDR ARM64_SYS_REG(3, 0, 0, 0, 0)

/* What a restore cannot change. */
struct fixed {
	uint32_t cpus;
	uint64_t memory_size;
	uint64_t midr;
	uint64_t counter_hz;
};

static int read_fixed(const struct machine *machine, struct fixed *fixed, struct error *err)
{
	*fixed = (struct fixed){ machine->vcpu_count, machine->memory->size };
	__asm__("mrs %0, cntfrq_el0" : "=r"(fixed->counter_hz));
	return register_get(&machine->vcpus[0], MIDR, &fixed->midr, err);
}

static void transfer(struct state *state, struct fixed *fixed)
{
	state_section(state, "MACH", 0);
	state_field(state, fixed->cpus);
	state_field(state, fixed->memory_size);
	state_field(state, fixed->midr);
	state_field(state, fixed->counter_hz);
}

int machine_save(struct machine *machine, struct state *state, struct error *err)
{
	struct fixed fixed;
	if (read_fixed(machine, &fixed, err) < 0)
		return error_result(err);
	transfer(state, &fixed);

	for (uint32_t i = 0; i < machine->vcpu_count; i++)
		if (registers_save(&machine->vcpus[i], state, err) < 0)
			return error_wrap(err, "saving vCPU %u", i);
	return gic_transfer(machine, state, err);
}

/* The GIC last, because KVM finds a redistributor by its vCPU's MPIDR. */
int machine_restore(struct machine *machine, struct state *state, struct error *err)
{
	struct fixed saved = { 0 }, here;
	if (read_fixed(machine, &here, err) < 0)
		return error_result(err);

	transfer(state, &saved);
	state_require(state, saved.cpus == here.cpus, "another number of CPUs");
	state_require(state, saved.memory_size == here.memory_size, "another memory size");
	if (state_result(state, err) < 0)
		return error_result(err);
	if (saved.midr != here.midr || saved.counter_hz != here.counter_hz)
		return error_set(
			err, ENOTSUP,
			"it was made on another kind of CPU (MIDR %#jx with a counter of %ju Hz, "
			"and this is %#jx with %ju Hz); on ARM64 it can run only on that kind",
			(uintmax_t)saved.midr, (uintmax_t)saved.counter_hz, (uintmax_t)here.midr,
			(uintmax_t)here.counter_hz);

	for (uint32_t i = 0; i < machine->vcpu_count; i++)
		if (registers_restore(&machine->vcpus[i], state, err) < 0)
			return error_wrap(err, "restoring vCPU %u", i);
	return gic_transfer(machine, state, err);
}
