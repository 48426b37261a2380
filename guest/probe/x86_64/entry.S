/* The two ways in, the way down to ring 3, the interrupt handlers and the first page tables. */
#include "arch.h"

#define CR0_PE_MP_ET_NE_WP_PG 0x80010033
#define CR4_PAE_OSFXSR 0x220
#define MSR_EFER 0xc0000080
#define EFER_LME 0x100
#define RFLAGS_IOPL3_IF 0x3202
#define PAGE_UNCACHED 0x18
#define XEN_ELFNOTE_PHYS32_ENTRY 18

	.section .note.Xen, "a", @note
	.balign 4
	.long 4, 8, XEN_ELFNOTE_PHYS32_ENTRY
	.asciz "Xen"
	.quad pvh_start

	.text
	.code32
/* PVH: protected mode without paging, and %ebx points to an hvm_start_info. */
pvh_start:
	lgdt gdt_pointer
	mov $CR4_PAE_OSFXSR, %eax
	mov %eax, %cr4
	mov $pml4, %eax
	mov %eax, %cr3
	mov $MSR_EFER, %ecx
	rdmsr
	or $EFER_LME, %eax
	wrmsr
	mov $CR0_PE_MP_ET_NE_WP_PG, %eax
	mov %eax, %cr0
	ljmp $SELECTOR_KERNEL_CODE, $1f

	.code64
1:	mov %ebx, %ebx
	mov $1, %ebp
	jmp enter_ring3

/* The 64-bit Linux boot protocol: %rsi points to a boot_params. */
	.globl _start
_start:
	lgdt gdt_pointer
	mov $CR4_PAE_OSFXSR, %eax
	mov %rax, %cr4
	mov $pml4, %eax
	mov %rax, %cr3
	mov $CR0_PE_MP_ET_NE_WP_PG, %eax
	mov %rax, %cr0
	mov %rsi, %rbx
	xor %ebp, %ebp

/* Calls probe_main(%rbx, %ebp). */
enter_ring3:
	/* The loader's selector means nothing in this GDT, and a handler's iretq would reload it. */
	xor %eax, %eax
	mov %eax, %ss
	mov $kernel_stack_top, %esp
	call cpu_setup
	mov %rbx, %rdi
	mov %ebp, %esi
	push $SELECTOR_USER_DATA
	push $user_stack_top - 8
	push $RFLAGS_IOPL3_IF
	push $SELECTOR_USER_CODE
	push $probe_main
	iretq

	.globl serial_handler, tick_handler, spurious_handler, protection_handler
serial_handler:
	movb $1, serial_interrupted
tick_handler:
	push %rax
	mov $LAPIC_BASE, %eax
	movl $0, LAPIC_EOI(%rax)
	pop %rax
spurious_handler:
	iretq

/*
 * Ring 3 asks to sleep by executing hlt, which faults there: PVM turns `int` into #UD. Interrupts
 * are off from the test until the real hlt, which sti shields, so no wake-up is lost.
 */
protection_handler:
	add $8, %rsp
	cmpq $cpu_sleep, (%rsp)
	jne cpu_crash
	incq (%rsp)
	cmpb $0, serial_interrupted
	jne 1f
	sti
	hlt
1:	iretq

	.globl cpu_sleep, cpu_crash
cpu_sleep:
	hlt
	ret

cpu_crash:
	ud2

	.data
	.balign 4096
	.globl pml4
pml4:
	.quad low_pdpt + PAGE_TABLE
	.fill 511, 8
low_pdpt:
	.quad low_directory + PAGE_TABLE, 0, 0, device_directory + PAGE_TABLE
	.fill 508, 8
low_directory:
	.rept 512
	.quad ((. - low_directory) / 8 << 21) + PAGE_LARGE
	.endr
device_directory:
	.fill (DISK_BASE >> 21) % 512, 8
	.quad DISK_BASE + PAGE_LARGE + PAGE_UNCACHED
	.fill ((IOAPIC_BASE - DISK_BASE) >> 21) - 1, 8
	.quad IOAPIC_BASE + PAGE_LARGE + PAGE_UNCACHED, LAPIC_BASE + PAGE_LARGE + PAGE_UNCACHED
	.balign 4096

/* The rest has a page of its own: under shadow paging, a write to a page table's page traps. */
	.globl gdt
gdt:
	.quad 0
	.quad 0x00af9b000000ffff /* SELECTOR_KERNEL_CODE */
	.quad 0x00cff3000000ffff /* SELECTOR_USER_DATA */
	.quad 0x00affb000000ffff /* SELECTOR_USER_CODE */
	.quad 0, 0		 /* SELECTOR_TSS, which cpu_setup() fills in */
gdt_pointer:
	.word gdt_pointer - gdt - 1
	.quad gdt

	.bss
	.balign 16
	.globl kernel_stack_top
	.skip 1024
kernel_stack_top:
	.skip 8192
user_stack_top:
