/* Loads an ELF or bzImage kernel. See Documentation/arch/x86/boot.rst in Linux. */
#include <asm/bootparam.h>
#include <elf.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/util.h"
#include "layout.h"
#include "machine/loader.h"

#define SETUP_MAGIC 0x53726448 /* "HdrS" */
#define SETUP_BOOT_FLAG 0xaa55
#define SETUP_MIN_VERSION 0x020c /* The first with xloadflags. */
#define SETUP_UNKNOWN_LOADER 0xff
#define BZIMAGE_ENTRY_64 0x200
#define SECTOR_SIZE 512
#define E820_USABLE 1
#define E820_RESERVED_RANGE 2

struct loaded_kernel {
	uint64_t entry;
	uint64_t end; /* Of the RAM that it needs for itself. */
};

static int load_elf(struct guest_memory *memory, int fd, const Elf64_Ehdr *header,
		    struct loaded_kernel *kernel, struct error *err)
{
	Elf64_Phdr segments[64];
	if (header->e_ident[EI_CLASS] != ELFCLASS64 || header->e_machine != EM_X86_64 ||
	    header->e_type != ET_EXEC || header->e_phentsize != sizeof(segments[0]) ||
	    header->e_phnum > ARRAY_SIZE(segments))
		return error_set(err, EINVAL, "this ELF file is not an x86-64 kernel");
	if (pread_full(fd, segments, header->e_phnum * sizeof(segments[0]), header->e_phoff) < 0)
		return error_set(err, EINVAL, "the kernel file is truncated");

	for (size_t i = 0; i < header->e_phnum; i++)
		if (segments[i].p_type == PT_INTERP || segments[i].p_type == PT_TLS)
			return error_set(err, EINVAL, "this ELF file is a program, not a kernel");

	for (size_t i = 0; i < header->e_phnum; i++) {
		const Elf64_Phdr *segment = &segments[i];
		if (segment->p_type != PT_LOAD || segment->p_memsz == 0)
			continue;
		if (loader_read(memory, segment->p_paddr, segment->p_memsz, fd, segment->p_offset,
				segment->p_filesz, err) < 0)
			return error_result(err);
		kernel->end = MAX(kernel->end, segment->p_paddr + segment->p_memsz);
		if (header->e_entry - segment->p_paddr < segment->p_filesz)
			kernel->entry = header->e_entry;
	}
	if (!kernel->entry)
		return error_set(err, EINVAL, "the kernel's entry point is not in its code");
	return 0;
}

static int load_bzimage(struct guest_memory *memory, int fd, const struct setup_header *header,
			struct loaded_kernel *kernel, struct error *err)
{
	if (header->version < SETUP_MIN_VERSION || !(header->xloadflags & XLF_KERNEL_64))
		return error_set(err, EINVAL, "this bzImage is not a 64-bit kernel");

	uint64_t offset =
		((header->setup_sects ? header->setup_sects : 4) + UINT64_C(1)) * SECTOR_SIZE;
	uint64_t file_size = (uint64_t)header->syssize * 16;
	struct stat status;
	if (fstat(fd, &status) < 0)
		return error_errno(err, "reading the kernel");
	/* syssize counts paragraphs, the last of which may be partial. */
	if (offset + file_size - (uint64_t)status.st_size < 16)
		file_size = (uint64_t)status.st_size - offset;

	if (file_size <= BZIMAGE_ENTRY_64)
		return error_set(err, EINVAL, "the kernel's entry point is not in its code");
	kernel->entry = header->pref_address + BZIMAGE_ENTRY_64;
	kernel->end = header->pref_address + header->init_size;
	return loader_read(memory, header->pref_address, header->init_size, fd, offset, file_size,
			   err);
}

static int load_kernel(struct guest_memory *memory, int fd, struct setup_header *setup,
		       struct loaded_kernel *kernel, struct error *err)
{
	union {
		Elf64_Ehdr elf;
		struct boot_params bzimage;
	} start = { .bzimage = { .sentinel = 0 } };

	if (pread(fd, &start, sizeof(start), 0) < 0)
		return error_errno(err, "reading the kernel");

	if (memcmp(start.elf.e_ident, ELFMAG, SELFMAG) == 0) {
		*setup = (struct setup_header){
			.boot_flag = SETUP_BOOT_FLAG,
			.header = SETUP_MAGIC,
			.version = SETUP_MIN_VERSION,
			.initrd_addr_max = INT32_MAX,
		};
		return load_elf(memory, fd, &start.elf, kernel, err);
	}
	if (start.bzimage.hdr.header == SETUP_MAGIC) {
		*setup = start.bzimage.hdr;
		setup->setup_data = 0;
		return load_bzimage(memory, fd, &start.bzimage.hdr, kernel, err);
	}
	return error_set(err, EINVAL, "the file is not a kernel: give an ELF vmlinux or a bzImage");
}

static void add_e820(struct boot_params *params, uint64_t start, uint64_t end, uint32_t type)
{
	if (end > start)
		params->e820_table[params->e820_entries++] = (struct boot_e820_entry){
			.addr = start, .size = end - start, .type = type
		};
}

int loader_load(struct guest_memory *memory, const struct boot_source *source, uint64_t *entry,
		struct error *err)
{
	struct boot_params params = { .acpi_rsdp_addr = ACPI_TABLES };
	struct setup_header setup;
	struct loaded_kernel kernel = { 0 };
	struct loaded_initrd initrd;

	if (load_kernel(memory, source->kernel, &setup, &kernel, err) < 0 ||
	    loader_read_initrd(memory, source->initrd, kernel.end,
			       setup.initrd_addr_max + UINT64_C(1), &initrd, err) < 0)
		return error_result(err);
	setup.ramdisk_image = (uint32_t)initrd.address;
	setup.ramdisk_size = (uint32_t)initrd.size;

	size_t cmdline_size = strlen(source->cmdline) + 1;
	memcpy(guest_memory_at(memory, BOOT_CMDLINE, cmdline_size), source->cmdline, cmdline_size);
	setup.cmd_line_ptr = BOOT_CMDLINE;
	setup.type_of_loader = SETUP_UNKNOWN_LOADER;
	params.hdr = setup;

	add_e820(&params, 0, LOW_RAM_END, E820_USABLE);
	add_e820(&params, LOW_RAM_END, HIGH_RAM_START, E820_RESERVED_RANGE);
	add_e820(&params, HIGH_RAM_START, memory->low_size, E820_USABLE);
	add_e820(&params, MEMORY_HOLE_END, MEMORY_HOLE_END + memory->size - memory->low_size,
		 E820_USABLE);
	memcpy(guest_memory_at(memory, BOOT_PARAMS, sizeof(params)), &params, sizeof(params));

	*entry = kernel.entry;
	return 0;
}
