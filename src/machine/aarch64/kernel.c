/* Loads a kernel in the Image format. See Documentation/arch/arm64/booting.rst in Linux. */
#include <string.h>
#include <sys/stat.h>

#include "arm.h"
#include "base/util.h"
#include "layout.h"

#define FLAG_BIG_ENDIAN 1

struct image_header {
	char code[8];
	uint64_t text_offset, image_size, flags, reserved[3];
	char magic[4];
	uint32_t pe_offset;
};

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
	*entry = KERNEL_BASE + header.text_offset;
	if (loader_read(memory, *entry, header.image_size, source->kernel, 0,
			MIN((uint64_t)status.st_size, header.image_size), err) < 0 ||
	    loader_read_initrd(memory, source->initrd, *entry + header.image_size,
			       MEMORY_HOLE_START, &initrd, err) < 0)
		return error_result(err);
	return device_tree_write(memory, source, initrd, err);
}
