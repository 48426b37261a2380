/* CPUID tables and MSR lists of hosts that no emulator has, with a KVM that is made up to match. */
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "base/util.h"
#include "machine/x86_64/x86.h"

#include <cmocka.h>

#define INTEL 0x756e6547, 0x6c65746e, 0x49656e69
#define LEAF(function, index, ...) { function, index, 0, __VA_ARGS__ }
#define MSR_PERF_COUNTER 0xc1
#define MSR_UMWAIT_CONTROL 0xe1
#define MSR_PERF_GLOBAL_CTRL 0x38f
#define MSR_LSTAR 0xc0000082

/* As Linux 6.1 offers it to a process that has not asked for AMX: state 17, but not 18. */
static const struct cpuid sapphire_rapids = {
	16,
	0,
	{
		LEAF(0x0, 0, 0x1f, INTEL),
		LEAF(0x1, 0, 0x806f8, 0x10800, 0xf7fa3203, 0x1f8bfbff),
		LEAF(0x7, 0, 0x2, 0xf1bf27eb, 0x1b415f4e, 0xafc14410),
		LEAF(0x7, 1, 0x30),
		LEAF(0x7, 2, 0, 0, 0, 0x17),
		LEAF(0xd, 0, 0x202e7, 0xb00, 0xb00),
		LEAF(0xd, 1, 0x1f),
		LEAF(0xd, 2, 0x100, 0x240),
		LEAF(0xd, 5, 0x40, 0x440),
		LEAF(0xd, 6, 0x200, 0x480),
		LEAF(0xd, 7, 0x400, 0x680),
		LEAF(0xd, 9, 0x8, 0xa80),
		LEAF(0xd, 17, 0x40, 0xac0, 0x2),
		LEAF(0x1d, 0, 0x1),
		LEAF(0x80000001, 0, 0, 0, 0x121, 0x2c100800),
		LEAF(0x80000008, 0, 0x392e, 0x100d200),
	}
};

static const struct cpuid haswell = { 8,
				      0,
				      {
					      LEAF(0x0, 0, 0xd, INTEL),
					      LEAF(0x1, 0, 0x306c3, 0x10800, 0xf7fa3203,
						   0x1f8bfbff),
					      LEAF(0x7, 0, 0, 0x7ab, 0x4, 0xac000400),
					      LEAF(0xd, 0, 0x7, 0x340, 0x340),
					      LEAF(0xd, 1, 0x1),
					      LEAF(0xd, 2, 0x100, 0x240),
					      LEAF(0x80000001, 0, 0, 0, 0x21, 0x2c100800),
					      LEAF(0x80000008, 0, 0x3027, 0x100d000),
				      } };

static const struct cpuid westmere = { 5,
				       0,
				       {
					       LEAF(0x0, 0, 0xb, INTEL),
					       LEAF(0x1, 0, 0x206c2, 0x10800, 0x83ba2203,
						    0x1f8bfbff),
					       LEAF(0x7, 0, 0, 0x2, 0, 0xac000400),
					       LEAF(0x80000001, 0, 0, 0, 0x1, 0x2c100800),
					       LEAF(0x80000008, 0, 0x3028, 0x100d000),
				       } };

static struct error err;

static struct cpuid model(const struct cpuid *host, uint32_t level)
{
	struct cpuid cpuid = *host;
	assert_int_equal(cpu_model_apply(&cpuid, level, &err), 0);
	return cpuid;
}

static void assert_refused(const struct cpuid *saved, const struct cpuid *host, const char *words)
{
	assert_int_equal(cpu_model_check(saved, host, &err), -ENOTSUP);
	if (!strstr(err.message, words))
		fail_msg("\"%s\" is missing from: %s", words, err.message);
}

static void half_of_amx_is_not_offered(void **state)
{
	(void)state;
	struct cpuid guest = model(&sapphire_rapids, 0);
	assert_int_equal(cpuid_read(&guest, 0xd, 0, EAX), 0x2e7);
	assert_int_equal(cpuid_read(&guest, 0xd, 0, ECX), 0xa88);
	assert_string_equal(cpuid_missing_features(&sapphire_rapids, &guest).text,
			    "amx_bf16, amx_tile, amx_int8, amx_tilecfg_state");
	/* A guest that an earlier release showed all of them. */
	assert_int_equal(cpu_model_check(&sapphire_rapids, &sapphire_rapids, &err), 0);
}

static void a_level_restores_on_every_cpu_of_that_level(void **state)
{
	(void)state;
	struct cpuid v3 = model(&sapphire_rapids, 3), v2 = model(&sapphire_rapids, 2);
	assert_int_equal(cpu_model_check(&v3, &haswell, &err), 0);
	assert_int_equal(cpu_model_check(&v2, &haswell, &err), 0);
	assert_int_equal(cpu_model_check(&v2, &westmere, &err), 0);

	assert_string_equal(
		cpuid_missing_features(&v3, &v2).text,
		"fma, movbe, xsave, avx, f16c, fsgsbase, bmi1, avx2, smep, bmi2, x87_state, "
		"sse_state, avx_state, xsaveopt, abm");
	assert_int_equal(cpuid_read(&v3, 0xd, 0, ECX), 0x340);
	assert_int_equal(cpuid_read(&v3, 0x80000008, 0, EAX), 0x302e);
	assert_null(cpuid_find(&v3, 0x7, 2));
	assert_null(cpuid_find(&v3, 0x1d, 0));
}

static void a_refusal_names_the_features_and_the_model_that_would_do(void **state)
{
	(void)state;
	struct cpuid whole = model(&sapphire_rapids, 0), v3 = model(&sapphire_rapids, 3);
	assert_refused(&whole, &haswell, "avx512f");
	assert_refused(&whole, &haswell, "--cpu-model x86-64-v3");
	assert_refused(&v3, &westmere, "--cpu-model x86-64-v2");

	struct cpuid other = haswell;
	other.entries[0].ebx = 0x68747541;
	assert_refused(&v3, &other, "another vendor");

	other = haswell;
	cpuid_find(&other, 0x7, 0)->edx = 0;
	assert_refused(&v3, &other, "md_clear");
	assert_null(strstr(err.message, "--cpu-model"));

	other = westmere;
	assert_int_equal(cpu_model_apply(&other, 3, &err), -ENOTSUP);
	assert_non_null(strstr(err.message, "avx2"));
}

/* One vCPU of a KVM that refuses any MSR but these, as Linux before 6.3 does. */
static struct msrs present;
static unsigned long requests[8];
static size_t request_count;

int __wrap_ioctl(int fd, unsigned long request, void *argument);

static struct kvm_msr_entry *find_msr(uint32_t index)
{
	for (uint32_t i = 0; i < present.count; i++)
		if (present.entries[i].index == index)
			return &present.entries[i];
	return NULL;
}

int __wrap_ioctl(int fd, unsigned long request, void *argument)
{
	(void)fd;
	struct msrs *msrs = argument;
	uint32_t done = 0;

	requests[request_count++ % ARRAY_SIZE(requests)] = request;
	if (request != KVM_GET_MSRS && request != KVM_SET_MSRS)
		return 0;
	for (struct kvm_msr_entry *held;
	     done < msrs->count && (held = find_msr(msrs->entries[done].index)); done++) {
		if (request == KVM_GET_MSRS)
			msrs->entries[done].data = held->data;
		else
			held->data = msrs->entries[done].data;
	}
	return (int)done;
}

static struct machine machine = {
	.arch.msr_count = 6,
	.arch.msrs = { MSR_PERF_COUNTER, MSR_UMWAIT_CONTROL, MSR_PERF_GLOBAL_CTRL, MSR_LSTAR,
		       MSR_IA32_ARCH_CAPABILITIES, MSR_IA32_TSC_DEADLINE },
	.vcpus[0].machine = &machine,
};

/* From a host that has MSR_UMWAIT_CONTROL, with `umwait` in it, to one that does not. */
static int save_and_move(uint64_t umwait)
{
	auto_state struct state saved = { 0 };
	present = (struct msrs){ 4,
				 0,
				 {
					 { MSR_LSTAR, .data = 77 },
					 { MSR_IA32_TSC_DEADLINE },
					 { MSR_IA32_ARCH_CAPABILITIES, .data = 5 },
					 { MSR_UMWAIT_CONTROL, .data = umwait },
				 } };
	assert_int_equal(vcpu_save(&machine.vcpus[0], &saved, &err), 0);

	present = (struct msrs){ 2, 0, { { MSR_LSTAR }, { MSR_IA32_TSC_DEADLINE } } };
	saved.loading = true;
	return vcpu_restore(&machine.vcpus[0], &saved, 1, &err);
}

static void msrs_that_a_host_lists_or_saved_but_lacks_are_passed_over(void **state)
{
	(void)state;
	assert_int_equal(save_and_move(0), 0);
	assert_int_equal(find_msr(MSR_LSTAR)->data, 77);
}

static void an_msr_that_the_guest_has_set_is_never_dropped(void **state)
{
	(void)state;
	assert_int_equal(save_and_move(100000), -ENOTSUP);
	assert_non_null(strstr(err.message, "0xe1"));
}

static void cpuid_is_set_before_the_first_prefault(void **state)
{
	(void)state;
	machine.memory = &(struct guest_memory){ 0 };
	request_count = 0;
	machine_prefault(&machine, (struct page_run){ 0, 1 });
	machine_prefault(&machine, (struct page_run){ 1, 1 });
	const unsigned long expected[] = { KVM_SET_CPUID2, KVM_PRE_FAULT_MEMORY,
					   KVM_PRE_FAULT_MEMORY };
	assert_memory_equal(requests, expected, sizeof(expected));
	machine.memory = NULL;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(half_of_amx_is_not_offered),
		cmocka_unit_test(a_level_restores_on_every_cpu_of_that_level),
		cmocka_unit_test(a_refusal_names_the_features_and_the_model_that_would_do),
		cmocka_unit_test(msrs_that_a_host_lists_or_saved_but_lacks_are_passed_over),
		cmocka_unit_test(an_msr_that_the_guest_has_set_is_never_dropped),
		cmocka_unit_test(cpuid_is_set_before_the_first_prefault),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
