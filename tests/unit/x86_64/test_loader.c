#include "../fake_driver.h"

#include <elf.h>

#include "base/io.h"
#include "machine/loader.h"
#include "machine/x86_64/layout.h"

#define LOAD_ADDRESS (16 * MIB)

static struct kernel {
	Elf64_Ehdr header;
	Elf64_Phdr segment;
	char code[8];
} kernel;

static struct guest_memory memory;
static struct error err;
static uint64_t entry;

static int set_up(void **state)
{
	(void)state;
	ram_create(&memory, VM_MIN_MEMORY);
	kernel.header = (Elf64_Ehdr){
		.e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64 },
		.e_type = ET_EXEC,
		.e_machine = EM_X86_64,
		.e_entry = LOAD_ADDRESS,
		.e_phoff = offsetof(struct kernel, segment),
		.e_phentsize = sizeof(kernel.segment),
		.e_phnum = 1,
	};
	kernel.segment = (Elf64_Phdr){
		.p_type = PT_LOAD,
		.p_offset = offsetof(struct kernel, code),
		.p_paddr = LOAD_ADDRESS,
		.p_filesz = sizeof(kernel.code),
		.p_memsz = MIB,
	};
	memcpy(kernel.code, "the code", sizeof(kernel.code));
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	ram_destroy(&memory);
	return 0;
}

static int load(const void *bytes, size_t size, uint64_t initrd_size)
{
	auto_fd int file = sparse_file(0);
	auto_fd int initrd = sparse_file(initrd_size);
	assert_int_equal(pwrite_full(file, bytes, size, 0), 0);
	return loader_load(&memory, &(struct boot_source){ file, initrd, "quiet" }, &entry, &err);
}

static void assert_refused(int result, const char *cause)
{
	assert_int_equal(result, -EINVAL);
	if (!strstr(err.message, cause))
		fail_msg("\"%s\" does not say \"%s\"", err.message, cause);
}

static void an_elf_kernel_is_loaded_where_it_asks(void **state)
{
	(void)state;
	assert_int_equal(load(&kernel, sizeof(kernel), 0), 0);
	assert_int_equal(entry, LOAD_ADDRESS);
	assert_memory_equal(memory.base + LOAD_ADDRESS, kernel.code, sizeof(kernel.code));
	assert_string_equal((char *)memory.base + BOOT_CMDLINE, "quiet");
}

static void a_file_that_is_no_kernel_is_refused(void **state)
{
	(void)state;
	assert_refused(load("", 0, 0), "not a kernel");
	assert_refused(load("some text", 9, 0), "not a kernel");
	kernel.segment.p_type = PT_INTERP;
	assert_refused(load(&kernel, sizeof(kernel), 0), "a program");
}

static void every_truncation_is_refused(void **state)
{
	(void)state;
	for (size_t size = 0; size < sizeof(kernel); size++)
		assert_refused(load(&kernel, size, 0),
			       size < sizeof(kernel.header) ? "kernel" : "truncated");
}

static void impossible_addresses_are_refused(void **state)
{
	(void)state;
	kernel.header.e_entry = LOAD_ADDRESS + sizeof(kernel.code);
	assert_refused(load(&kernel, sizeof(kernel), 0), "entry point");

	const uint64_t ranges[][2] = {
		{ HIGH_RAM_START - 1, MIB },
		{ MEMORY_HOLE_START, MIB },
		{ UINT64_MAX - 3, MIB },
		{ LOAD_ADDRESS, UINT64_MAX },
		{ LOAD_ADDRESS, sizeof(kernel.code) - 1 },
	};
	for (size_t i = 0; i < ARRAY_SIZE(ranges); i++) {
		kernel.header.e_entry = kernel.segment.p_paddr = ranges[i][0];
		kernel.segment.p_memsz = ranges[i][1];
		assert_refused(load(&kernel, sizeof(kernel), 0), "impossible address");
	}
}

static void too_little_memory_is_refused_with_the_cure(void **state)
{
	(void)state;
	uint64_t room = memory.size - LOAD_ADDRESS - kernel.segment.p_memsz;
	assert_int_equal(load(&kernel, sizeof(kernel), room), 0);
	assert_refused(load(&kernel, sizeof(kernel), room + 1), "give the VM more");
	kernel.segment.p_memsz += room + 1;
	assert_refused(load(&kernel, sizeof(kernel), 0), "give the VM more");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(an_elf_kernel_is_loaded_where_it_asks),
		TEST(a_file_that_is_no_kernel_is_refused),
		TEST(every_truncation_is_refused),
		TEST(impossible_addresses_are_refused),
		TEST(too_little_memory_is_refused_with_the_cure),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
