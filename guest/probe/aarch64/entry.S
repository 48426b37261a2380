/* The Image header, the way to a running MMU, and the exception vectors. */
#define CPACR_FP 0x300000
#define MAIR_DEVICE_AND_RAM 0xff04
/* 48 bits of 4 KiB pages from TTBR0 alone, with cached tables. The physical size is added. */
#define TCR 0x803510
#define SCTLR_MMU_AND_CACHES 0x1005
#define CACHE_LINE 32

	.section .head, "ax"
	.globl _start
_start:
	b start
	.long 0
	.quad 0, image_size, 2, 0, 0, 0
	.ascii "ARM\x64"
	.long 0

/* x0 points to the device tree. Until the jump, code may use only relative addresses. */
start:
	adr x19, stack_top
	mov sp, x19
	bl board_read
	bl ram_make_tables
	msr ttbr0_el1, x0

	/* Those writes went past the cache. */
	adr x0, _start
	ldr x1, =image_size
	add x1, x0, x1
1:	dc ivac, x0
	add x0, x0, CACHE_LINE
	cmp x0, x1
	b.lo 1b

	mov x0, CPACR_FP
	msr cpacr_el1, x0
	mov x0, MAIR_DEVICE_AND_RAM
	msr mair_el1, x0
	ldr x0, =TCR
	mrs x1, id_aa64mmfr0_el1
	bfi x0, x1, 32, 3
	msr tcr_el1, x0
	dsb sy
	isb
	mrs x0, sctlr_el1
	mov x1, SCTLR_MMU_AND_CACHES
	orr x0, x0, x1
	msr sctlr_el1, x0
	isb

	ldr x0, =vectors
	msr vbar_el1, x0
	ldr x0, =stack_top
	mov sp, x0
	ldr x0, =probe_main
	br x0

/* Does `operation` to each pair of the registers that a function may change. */
	.macro scratch operation
	\operation x0, x1, [sp]
	\operation x2, x3, [sp, 16]
	\operation x4, x5, [sp, 32]
	\operation x6, x7, [sp, 48]
	\operation x8, x9, [sp, 64]
	\operation x10, x11, [sp, 80]
	\operation x12, x13, [sp, 96]
	\operation x14, x15, [sp, 112]
	\operation x16, x17, [sp, 128]
	\operation x18, x30, [sp, 144]
	.endm

/* Only an interrupt from EL1 is expected. */
	.balign 0x800
vectors:
	.rept 5
	b cpu_crash
	.balign 0x80
	.endr
	sub sp, sp, 160
	scratch stp
	bl cpu_interrupt
	scratch ldp
	add sp, sp, 160
	eret
	.rept 10
	.balign 0x80
	b cpu_crash
	.endr

	.bss
	.balign 16
	.skip 8192
stack_top:
