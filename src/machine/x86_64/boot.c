/* A cold boot: what firmware would do, up to a first vCPU in long mode at the kernel's entry. */
#include <asm/processor-flags.h>
#include <string.h>

#include "base/util.h"
#include "layout.h"
#include "machine/loader.h"
#include "x86.h"

#define PAGE_SIZE UINT64_C(4096)
#define PTE_PRESENT_WRITABLE 0x3
#define PTE_HUGE 0x80
#define EFER_LME_LMA 0x500
#define MISC_ENABLE_FAST_STRING 0x1
#define MTRR_ENABLED_WRITE_BACK 0x806

/* The boot protocol fixes the selectors. */
#define BOOT_CS 0x10
#define BOOT_DS 0x18
static const uint64_t gdt[] = { 0, 0, 0x00af9b000000ffff, 0x00cf93000000ffff };

/* Maps the first 4 GiB onto themselves: a PML4, a PDPT and four directories of 2 MiB pages. */
static void write_page_tables(struct guest_memory *memory)
{
	uint64_t *pml4 = guest_memory_at(memory, BOOT_PAGE_TABLES, 6 * PAGE_SIZE);
	uint64_t *pdpt = pml4 + 512;
	uint64_t *directories = pdpt + 512;

	pml4[0] = (BOOT_PAGE_TABLES + PAGE_SIZE) | PTE_PRESENT_WRITABLE;
	for (uint64_t i = 0; i < 4; i++)
		pdpt[i] = (BOOT_PAGE_TABLES + (2 + i) * PAGE_SIZE) | PTE_PRESENT_WRITABLE;
	for (uint64_t i = 0; i < 4 * GIB / (2 * MIB); i++)
		directories[i] = (i * 2 * MIB) | PTE_HUGE | PTE_PRESENT_WRITABLE;
}

static int enter_long_mode(const struct vcpu *vcpu, uint64_t entry, struct error *err)
{
	struct kvm_sregs sregs;
	if (kvm_call(vcpu->fd, KVM_GET_SREGS, &sregs, err) < 0)
		return error_result(err);

	struct kvm_segment flat = { .limit = UINT32_MAX, .present = 1, .s = 1, .g = 1 };
	sregs.cs = flat;
	sregs.cs.selector = BOOT_CS;
	sregs.cs.type = 0xb;
	sregs.cs.l = 1;
	sregs.ds = flat;
	sregs.ds.selector = BOOT_DS;
	sregs.ds.type = 0x3;
	sregs.ds.db = 1;
	sregs.es = sregs.fs = sregs.gs = sregs.ss = sregs.ds;
	sregs.gdt = (struct kvm_dtable){ .base = BOOT_GDT, .limit = sizeof(gdt) - 1 };
	sregs.idt = (struct kvm_dtable){ 0 };
	sregs.cr0 = X86_CR0_PE | X86_CR0_ET | X86_CR0_NE | X86_CR0_PG;
	sregs.cr3 = BOOT_PAGE_TABLES;
	sregs.cr4 = X86_CR4_PAE;
	sregs.efer = EFER_LME_LMA;

	struct kvm_regs regs = {
		.rip = entry,
		.rsp = BOOT_STACK_TOP,
		.rsi = BOOT_PARAMS,
		.rflags = X86_EFLAGS_FIXED,
	};
	if (kvm_call(vcpu->fd, KVM_SET_SREGS, &sregs, err) < 0)
		return error_result(err);
	return kvm_call(vcpu->fd, KVM_SET_REGS, &regs, err);
}

static int set_firmware_msrs(const struct vcpu *vcpu, struct error *err)
{
	struct msrs msrs = {
		.count = 2,
		.entries = { { .index = MSR_IA32_MISC_ENABLE }, { .index = MSR_MTRR_DEF_TYPE } },
	};
	if (msrs_get(vcpu, &msrs, err) < 0)
		return error_result(err);
	msrs.entries[0].data |= MISC_ENABLE_FAST_STRING;
	msrs.entries[1].data = MTRR_ENABLED_WRITE_BACK;
	return msrs_set(vcpu, &msrs, err);
}

int machine_boot(struct machine *machine, const struct boot_source *source, struct error *err)
{
	struct guest_memory *memory = machine->memory;
	uint64_t entry;

	if (cpu_model_apply(&machine->arch.cpuid, source->cpu_level, err) < 0 ||
	    loader_load(memory, source, &entry, err) < 0 ||
	    machine_new_generation(machine, err) < 0)
		return error_result(err);
	acpi_write_tables(memory, machine->vcpu_count, source->virtio_slots);
	write_page_tables(memory);
	memcpy(guest_memory_at(memory, BOOT_GDT, sizeof(gdt)), gdt, sizeof(gdt));

	for (uint32_t i = 0; i < machine->vcpu_count; i++)
		if (cpuid_apply(&machine->arch.cpuid, &machine->vcpus[i], err) < 0 ||
		    set_firmware_msrs(&machine->vcpus[i], err) < 0)
			return error_result(err);

	/* The other vCPUs wait in KVM for the guest to start them. */
	return enter_long_mode(&machine->vcpus[0], entry, err);
}
