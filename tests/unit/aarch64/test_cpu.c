/* Saving and restoring against a made-up KVM, for hosts that differ and states that are rare. */
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "base/util.h"
#include "machine/aarch64/arm.h"

#include <cmocka.h>

#define MIDR ARM64_SYS_REG(3, 0, 0, 0, 0)
#define VECTOR KVM_REG_ARM64_SVE_ZREG(0, 0)
#define GICD_IIDR 0x8
#define GICR_ISENABLER0 0x10100
#define CPUS 17

static struct {
	uint8_t registers; /* Every byte of every register, but for these two. */
	uint8_t midr, vector_lengths;
	uint32_t vectors_set, counters_set, gic_sets;
	uint64_t last_vcpu_enabled;
} kvm;

static struct machine machine = {
	.memory = &(struct guest_memory){ 0 },
	.vcpu_count = CPUS,
	.arch.registers = { 3, { VECTOR, KVM_REG_ARM64_SVE_VLS, KVM_REG_ARM_TIMER_CNT } },
};
static struct error err;

static void *pointer(uint64_t address)
{
	void *result;
	memcpy((void *)&result, &address, sizeof(address));
	return result;
}

static int set_register(const struct kvm_one_reg *reg)
{
	const uint8_t *value = pointer(reg->addr);
	kvm.counters_set += reg->id == KVM_REG_ARM_TIMER_CNT;
	kvm.vectors_set += reg->id == VECTOR && value[KVM_REG_SIZE(VECTOR) - 1] == 0x55;
	return reg->id == KVM_REG_ARM64_SVE_VLS ? -1 : 0;
}

int __wrap_ioctl(int fd, unsigned long request, void *argument);

int __wrap_ioctl(int fd, unsigned long request, void *argument)
{
	const struct kvm_one_reg *reg = argument;
	const struct kvm_device_attr *attribute = argument;
	(void)fd;

	if (request == KVM_SET_ONE_REG)
		return set_register(reg);
	if (request == KVM_GET_ONE_REG) {
		uint8_t other = reg->id == MIDR ? kvm.midr : kvm.registers;
		memset(pointer(reg->addr),
		       reg->id == KVM_REG_ARM64_SVE_VLS ? kvm.vector_lengths : other,
		       KVM_REG_SIZE(reg->id));
	}
	if (request == KVM_SET_DEVICE_ATTR && kvm.gic_sets++ == 0)
		assert_int_equal(attribute->attr, GICD_IIDR);
	if (request == KVM_SET_DEVICE_ATTR && (uint32_t)attribute->attr == GICR_ISENABLER0)
		kvm.last_vcpu_enabled = attribute->attr >> 32;
	return 0;
}

static int move_to(uint8_t midr, uint8_t vector_lengths)
{
	auto_state struct state saved = { 0 };
	auto_state struct state loaded = { 0 };
	auto_file FILE *file = tmpfile();

	for (uint32_t i = 0; i < CPUS; i++)
		machine.vcpus[i] = (struct vcpu){ &machine, i };
	kvm = (typeof(kvm)){ 0x55, 1, 1 };
	assert_int_equal(machine_save(&machine, &saved, &err), 0);
	assert_int_equal(state_write(&saved, fileno(file), &err), 0);
	assert_int_equal(state_read(&loaded, fileno(file), &err), 0);
	kvm = (typeof(kvm)){ 0, midr, vector_lengths };
	return machine_restore(&machine, &loaded, &err);
}

static void each_vcpu_gets_whole_vectors_and_its_own_redistributor(void **state)
{
	(void)state;
	assert_int_equal(move_to(1, 1), 0);
	assert_int_equal(kvm.vectors_set, CPUS);
	assert_int_equal(kvm.counters_set, 1);
	assert_int_equal(kvm.last_vcpu_enabled, 0x100);
}

static void another_cpu_is_refused(void **state)
{
	(void)state;
	assert_int_equal(move_to(2, 1), -ENOTSUP);
	assert_non_null(strstr(err.message, "another kind of CPU"));
	assert_int_equal(move_to(1, 3), -ENOTSUP);
	assert_non_null(strstr(err.message, "0x606000000015ffff"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_vcpu_gets_whole_vectors_and_its_own_redistributor),
		cmocka_unit_test(another_cpu_is_refused),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
