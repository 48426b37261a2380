#include "machine/loader.h"

#include <sys/stat.h>

#include "base/io.h"
#include "base/util.h"

static int too_small(uint64_t needed, struct error *err)
{
	return error_set(
		err, EINVAL,
		"the kernel and its initramfs need more than %ju MiB of memory below 3 GiB; "
		"give the VM more",
		(uintmax_t)(needed / MIB));
}

int loader_read(struct guest_memory *memory, uint64_t address, uint64_t size, int fd,
		uint64_t offset, uint64_t file_size, struct error *err)
{
	if (address < HIGH_RAM_START || address >= MEMORY_HOLE_START || size > MEMORY_HOLE_START ||
	    file_size > size)
		return error_set(err, EINVAL,
				 "the kernel asks to be loaded at an impossible address");

	void *target = guest_memory_at(memory, address, size);
	if (!target)
		return too_small(address + size, err);
	if (pread_full(fd, target, file_size, offset) < 0)
		return errno == ENODATA || errno == EINVAL
			       ? error_set(err, EINVAL, "the kernel file is truncated")
			       : error_errno(err, "reading the kernel");
	return 0;
}

int loader_read_initrd(struct guest_memory *memory, int fd, uint64_t bottom, uint64_t top,
		       struct loaded_initrd *initrd, struct error *err)
{
	struct stat status = { 0 };
	if (fd >= 0 && fstat(fd, &status) < 0)
		return error_errno(err, "reading the initramfs");

	uint64_t size = (uint64_t)status.st_size, room = roundup(size, RAM_PAGE);
	top = MIN(memory->low_size, top - top % RAM_PAGE);
	*initrd = (struct loaded_initrd){ 0 };
	if (size == 0)
		return 0;
	if (bottom + room > top)
		return too_small(bottom + room, err);
	if (pread_full(fd, guest_memory_at(memory, top - room, size), size, 0) < 0)
		return error_errno(err, "reading the initramfs");
	*initrd = (struct loaded_initrd){ top - room, size };
	return 0;
}
