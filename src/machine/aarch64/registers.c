/* Saves and restores one vCPU: every register that KVM lists, in KVM's order. */
#include <string.h>

#include "arm.h"
#include "base/util.h"

#define LARGEST_REGISTER 256 /* One of SVE's vectors. */

int register_get(const struct vcpu *vcpu, uint64_t id, void *value, struct error *err)
{
	if (ioctl(vcpu->fd, KVM_GET_ONE_REG, &(struct kvm_one_reg){ id, (uintptr_t)value }) < 0)
		return error_errno(err, "reading register %#jx", (uintmax_t)id);
	return 0;
}

int register_set(const struct vcpu *vcpu, uint64_t id, const void *value, struct error *err)
{
	if (ioctl(vcpu->fd, KVM_SET_ONE_REG, &(struct kvm_one_reg){ id, (uintptr_t)value }) < 0)
		return error_errno(err, "setting register %#jx", (uintmax_t)id);
	return 0;
}

/* The counters are the VM's: setting one sets its offset for every vCPU. The first carries them. */
static bool belongs_to(const struct vcpu *vcpu, uint64_t id)
{
	return vcpu->index == 0 || (id != KVM_REG_ARM_TIMER_CNT && id != KVM_REG_ARM_PTIMER_CNT);
}

/* Reading a register first carries out a start that another vCPU has asked for through PSCI. */
int registers_save(const struct vcpu *vcpu, struct state *state, struct error *err)
{
	const struct register_list *list = &vcpu->machine->arch.registers;
	uint8_t value[LARGEST_REGISTER] = { 0 };
	uint64_t last = 0;

	state_section(state, "VCPU", vcpu->index);
	for (uint64_t i = 0; i < list->count; i++) {
		uint64_t id = list->ids[i];
		if (!belongs_to(vcpu, id))
			continue;
		if (KVM_REG_SIZE(id) > sizeof(value))
			return error_set(err, ENOTSUP, "register %#jx is too large", (uintmax_t)id);
		if (register_get(vcpu, id, value, err) < 0)
			return error_result(err);
		state_field(state, id);
		state_bytes(state, value, KVM_REG_SIZE(id));
	}
	state_field(state, last);

	struct kvm_mp_state mp_state = { 0 };
	struct kvm_vcpu_events events = { 0 };
	if (kvm_call(vcpu->fd, KVM_GET_MP_STATE, &mp_state, err) < 0 ||
	    kvm_call(vcpu->fd, KVM_GET_VCPU_EVENTS, &events, err) < 0)
		return error_result(err);
	state_field(state, mp_state);
	state_field(state, events);
	return 0;
}

/* Some, such as SVE's vector lengths, can no longer be set, and need only be the same. */
static int restore_register(const struct vcpu *vcpu, uint64_t id, const uint8_t *value,
			    struct error *err)
{
	uint8_t held[LARGEST_REGISTER] = { 0 };

	if (register_set(vcpu, id, value, err) == 0 ||
	    (register_get(vcpu, id, held, err) == 0 && memcmp(held, value, KVM_REG_SIZE(id)) == 0))
		return 0;
	return error_set(
		err, ENOTSUP,
		"this host's CPU or KVM cannot give it register %#jx as it was; use the kind "
		"of CPU that it was made on, and a Linux that is no older",
		(uintmax_t)id);
}

int registers_restore(const struct vcpu *vcpu, struct state *state, struct error *err)
{
	uint8_t value[LARGEST_REGISTER];

	state_section(state, "VCPU", vcpu->index);
	for (uint32_t count = 0;; count++) {
		uint64_t id = 0;
		state_field(state, id);
		if (id == 0 || !state_require(state, count < MAX_REGISTERS, "too many registers") ||
		    !state_require(state, KVM_REG_SIZE(id) <= sizeof(value),
				   "too large a register"))
			break;
		state_bytes(state, value, KVM_REG_SIZE(id));
		if (state_result(state, err) < 0 || restore_register(vcpu, id, value, err) < 0)
			return error_result(err);
	}

	struct kvm_mp_state mp_state = { 0 };
	struct kvm_vcpu_events events = { 0 };
	state_field(state, mp_state);
	state_field(state, events);
	if (state_result(state, err) < 0 ||
	    kvm_call(vcpu->fd, KVM_SET_MP_STATE, &mp_state, err) < 0)
		return error_result(err);
	return kvm_call(vcpu->fd, KVM_SET_VCPU_EVENTS, &events, err);
}
