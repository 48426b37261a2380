/* Loads a kernel in the Image format. See Documentation/arch/arm64/booting.rst in Linux. */
#include <string.h>
#include <sys/stat.h>

#include "arm.h"
#include "base/io.h"
#include "base/util.h"
#include "layout.h"

#define FLAG_BIG_ENDIAN 1

struct image_header {
	char code[8];
	uint64_t text_offset, image_size, flags, reserved[3];
	char magic[4];
	uint32_t pe_offset;
};

struct pe_header {
	char magic[4];
	uint16_t machine, section_count, unused[6], optional_header_size, characteristics;
};

struct pe_section {
	uint32_t unused_1[4], file_size, file_offset, unused_2[4];
};

/* The least that the file must hold. Only an EFI stub says: `image_size` includes the BSS. */
static uint64_t stated_size(int fd, uint64_t pe_offset)
{
	struct pe_header pe;
	struct pe_section last;

	if (pread_full(fd, &pe, sizeof(pe), pe_offset) < 0)
		return pe_offset + sizeof(pe);
	if (memcmp(pe.magic, "PE\0", sizeof(pe.magic)) != 0)
		return 0;
	uint64_t end =
		pe_offset + sizeof(pe) + pe.optional_header_size + pe.section_count * sizeof(last);
	if (pread_full(fd, &last, sizeof(last), end - sizeof(last)) < 0)
		return end;
	return (uint64_t)last.file_offset + last.file_size;
}

static int check_header(const struct image_header *header, struct error *err)
{
	/* gzip, and EFI's zboot. */
	if (memcmp(header->code, "\x1f\x8b", 2) == 0 || memcmp(header->code + 4, "zimg", 4) == 0)
		return error_set(err, EINVAL, "the kernel is compressed: give the Image inside it");
	if (memcmp(header->magic, "ARM\x64", sizeof(header->magic)) != 0)
		return error_set(err, EINVAL, "the file is not a kernel for ARM64: give an Image");
	if (header->flags & FLAG_BIG_ENDIAN)
		return error_set(err, EINVAL, "the kernel is big-endian");
	if (header->image_size < sizeof(*header) || header->text_offset >= KERNEL_BASE)
		return error_set(err, EINVAL,
				 "the kernel asks to be loaded at an impossible address");
	return 0;
}

int loader_load(struct guest_memory *memory, const struct boot_source *source, uint64_t *entry,
		struct error *err)
{
	struct image_header header = { 0 };
	struct loaded_initrd initrd;
	struct stat status;

	if (fstat(source->kernel, &status) < 0 ||
	    pread(source->kernel, &header, sizeof(header), 0) < 0)
		return error_errno(err, "reading the kernel");
	if (check_header(&header, err) < 0)
		return error_result(err);

	/* A signature may follow the image. */
	uint64_t size =
		MAX((uint64_t)status.st_size, stated_size(source->kernel, header.pe_offset));
	*entry = KERNEL_BASE + header.text_offset;
	if (loader_read(memory, *entry, header.image_size, source->kernel, 0,
			MIN(size, header.image_size), err) < 0 ||
	    loader_read_initrd(memory, source->initrd, *entry + header.image_size,
			       MEMORY_HOLE_START, &initrd, err) < 0)
		return error_result(err);
	return device_tree_write(memory, source, initrd, err);
}
