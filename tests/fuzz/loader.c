/* A kernel, and an initramfs of any size. Neither may land outside RAM. */
#include "machine/loader.h"

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct guest_memory memory = { .size = VM_MIN_MEMORY, .low_size = VM_MIN_MEMORY };
	struct input input = { data, size };
	uint64_t initrd_size = take_number(&input, 1), entry;
	struct error err;

	if (!memory.base)
		memory.base = malloc(memory.size);

	/* Some are too large to fit, but none is so large that reading it takes long. */
	auto_fd int kernel = file_holding(input.data, input.size);
	auto_fd int initrd = initrd_size ? file_holding("", 0) : -1;
	require(initrd < 0 ||
		ftruncate(initrd, initrd_size < 0xf0 ? initrd_size * 100 : memory.size) == 0);

	if (accepted(loader_load(&memory, &(struct boot_source){ kernel, initrd, "quiet" }, &entry,
				 &err),
		     &err))
		require(guest_memory_at(&memory, entry, 1));
	return 0;
}
