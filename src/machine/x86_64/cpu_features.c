/* Compares two tables of CPUID leaves, and names the features that one lacks. */
#include <string.h>

#include "base/util.h"
#include "x86.h"

/* The registers whose bits announce instructions or their state. */
static const struct feature_register {
	uint32_t function;
	uint32_t index;
	enum cpuid_register reg;
	const char *names; /* From bit 0 on, mostly as in /proc/cpuinfo; "-" for a bit with none. */
	uint32_t ignored;
} feature_registers[] = {
	{ 0x1, 0, ECX,
	  "pni pclmulqdq dtes64 monitor ds_cpl vmx smx est tm2 ssse3 cid sdbg fma cx16 xtpr pdcm "
	  "- pcid dca sse4_1 sse4_2 x2apic movbe popcnt tsc_deadline_timer aes xsave osxsave avx "
	  "f16c rdrand hypervisor" },
	{ 0x1, 0, EDX,
	  "fpu vme de pse tsc msr pae mce cx8 apic - sep mtrr pge mca cmov pat pse36 pn clflush - "
	  "dts acpi mmx fxsr sse sse2 ss ht tm ia64 pbe" },
	{ 0x7, 0, EBX,
	  "fsgsbase tsc_adjust sgx bmi1 hle avx2 fdp_excptn_only smep bmi2 erms invpcid rtm cqm "
	  "zero_fcs_fds mpx rdt_a avx512f avx512dq rdseed adx smap avx512ifma - clflushopt clwb "
	  "intel_pt avx512pf avx512er avx512cd sha_ni avx512bw avx512vl" },
	{ 0x7, 0, ECX,
	  "- avx512vbmi umip pku ospke waitpkg avx512_vbmi2 shstk gfni vaes vpclmulqdq avx512_vnni "
	  "avx512_bitalg tme avx512_vpopcntdq - la57 - - - - - rdpid - bus_lock_detect cldemote - "
	  "movdiri movdir64b enqcmd sgx_lc" },
	{ 0x7, 0, EDX,
	  "- - avx512_4vnniw avx512_4fmaps fsrm - - - avx512_vp2intersect srbds_ctrl md_clear "
	  "rtm_always_abort - tsx_force_abort serialize hybrid_cpu tsxldtrk - pconfig arch_lbr ibt "
	  "- amx_bf16 avx512_fp16 amx_tile amx_int8 spec_ctrl intel_stibp flush_l1d "
	  "arch_capabilities core_capabilities spec_ctrl_ssbd" },
	{ 0x7, 1, EAX,
	  "sha512 sm3 sm4 - avx_vnni avx512_bf16 lass cmpccxadd arch_perfmon_ext - fzrm fsrs fsrc "
	  "- - - - fred lkgs wrmsrns - amx_fp16 - avx_ifma - - lam" },
	{ 0xd, 0, EAX,
	  "x87_state sse_state avx_state mpx_bndregs_state mpx_bndcsr_state avx512_opmask_state "
	  "avx512_zmm_hi256_state avx512_hi16_zmm_state - pkru_state - - - - - - - "
	  "amx_tilecfg_state amx_tiledata_state" },
	{ 0xd, 1, EAX, "xsaveopt xsavec xgetbv1 xsaves xfd" },
	{ 0x80000001, 0, ECX,
	  "lahf_lm cmp_legacy svm extapic cr8_legacy abm sse4a misalignsse 3dnowprefetch osvw ibs "
	  "xop skinit wdt - lwp fma4 tce - nodeid_msr - tbm topoext perfctr_core perfctr_nb - "
	  "bpext ptsc perfctr_llc mwaitx" },
	{ 0x80000001, 0, EDX,
	  "- - - - - - - - - - - syscall - - - - - - - mp nx - mmxext - - fxsr_opt pdpe1gb rdtscp "
	  "- lm 3dnowext 3dnow" },
	{ 0x80000008, 0, EBX,
	  "- - - - - - - - - - - - amd_ibpb - amd_ibrs amd_stibp - - - - - - - - amd_ssbd",
	  ~AMD_SPECULATION_CONTROLS },
};

static uint32_t feature_bits(const struct cpuid *cpuid, const struct feature_register *where)
{
	return cpuid_read(cpuid, where->function, where->index, where->reg) & ~where->ignored;
}

static void append_name(char *list, size_t size, const struct feature_register *where, int bit)
{
	const char *name = where->names;
	for (int i = 0; i < bit && *name; i++)
		name += strcspn(name, " ") + (strchr(name, ' ') != NULL);

	size_t used = strlen(list);
	const char *comma = used ? ", " : "";
	if (*name && *name != '-')
		(void)snprintf(list + used, size - used, "%s%.*s", comma, (int)strcspn(name, " "),
			       name);
	else
		(void)snprintf(list + used, size - used, "%sCPUID %#x.%u E%cX bit %d", comma,
			       where->function, where->index, 'A' + where->reg, bit);
}

struct feature_list cpuid_missing_features(const struct cpuid *wanted, const struct cpuid *host)
{
	struct feature_list list = { "" };

	for (size_t i = 0; i < ARRAY_SIZE(feature_registers); i++) {
		const struct feature_register *where = &feature_registers[i];
		uint32_t missing = feature_bits(wanted, where) & ~feature_bits(host, where);
		for (; missing; missing &= missing - 1)
			append_name(list.text, sizeof(list.text), where, __builtin_ctz(missing));
	}
	return list;
}
