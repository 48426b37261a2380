/* One flat image, at its offset in RAM. Its zeroed data is in the file too. */
SECTIONS {
	. = 0x200000;
	.text : { *(.head) *(.text*) *(.rodata*) }
	.data : { *(.data*) *(.bss*) }
	image_size = . - 0x200000;
}
