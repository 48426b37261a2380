#include "../fake_driver.h"

#include <libfdt.h>

#include "base/io.h"
#include "machine/aarch64/layout.h"
#include "machine/loader.h"

static struct {
	char code[8];
	uint64_t text_offset, image_size, flags, reserved[3];
	char magic[4];
	uint32_t pe_offset;

	/* An EFI stub's, with an optional header of 8 bytes. */
	char pe_magic[4];
	uint16_t machine, section_count, unused[6], optional_size, characteristics, optional[4];
	uint32_t sections[2][10];
	char contents[64];
} kernel;

static struct guest_memory memory;
static struct error err;
static uint64_t entry;

static int set_up(void **state)
{
	(void)state;
	ram_create(&memory, VM_MIN_MEMORY);
	kernel = (typeof(kernel)){ "code", .image_size = MIB, .magic = "ARM\x64" };
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	ram_destroy(&memory);
	return 0;
}

static int load(size_t size, uint64_t initrd_size)
{
	auto_fd int file = sparse_file(0);
	auto_fd int initrd = sparse_file(initrd_size);
	struct boot_source source = { file, initrd, "quiet", .cpus = VM_MAX_CPUS,
				      .virtio_slots = ~0U };
	assert_int_equal(pwrite_full(file, &kernel, size, 0), 0);
	return loader_load(&memory, &source, &entry, &err);
}

static void assert_refused(int result, const char *cause)
{
	assert_int_equal(result, -EINVAL);
	if (!strstr(err.message, cause))
		fail_msg("\"%s\" does not say \"%s\"", err.message, cause);
}

static const void *property(const char *path, const char *name)
{
	const void *tree = memory.base + DEVICE_TREE_ADDRESS;
	const void *value = fdt_getprop(tree, fdt_path_offset(tree, path), name, NULL);
	assert_non_null(value);
	return value;
}

static void the_largest_board_is_described(void **state)
{
	(void)state;
	kernel.text_offset = 0x80000;
	assert_int_equal(load(sizeof(kernel), MIB), 0);
	assert_int_equal(entry, KERNEL_BASE + 0x80000);
	assert_memory_equal(memory.base + entry, &kernel, sizeof(kernel));
	assert_int_equal(fdt_check_full(memory.base + DEVICE_TREE_ADDRESS, DEVICE_TREE_SIZE), 0);
	assert_string_equal(property("/chosen", "bootargs"), "quiet");
	assert_int_equal(fdt64_ld(property("/chosen", "linux,initrd-start")), memory.size - MIB);
	assert_int_equal(fdt32_ld(property("/cpus/cpu@10f", "reg")), 0x10f);
	property("/virtio@d0008000", "dma-coherent");
}

static void what_is_no_image_is_refused_by_name(void **state)
{
	(void)state;
	for (size_t size = 0; size < offsetof(typeof(kernel), magic) + 4; size++)
		assert_refused(load(size, 0), "not a kernel for ARM64");
	kernel.flags = 1;
	assert_refused(load(sizeof(kernel), 0), "big-endian");
	memcpy(kernel.code, "MZ\0\0zimg", sizeof(kernel.code));
	assert_refused(load(sizeof(kernel), 0), "compressed");
}

static void an_efi_image_that_is_cut_short_is_refused(void **state)
{
	(void)state;
	kernel.pe_offset = offsetof(typeof(kernel), pe_magic);
	memcpy(kernel.pe_magic, "PE\0", sizeof(kernel.pe_magic));
	kernel.section_count = ARRAY_SIZE(kernel.sections);
	kernel.optional_size = sizeof(kernel.optional);
	kernel.sections[1][4] = sizeof(kernel.contents);
	kernel.sections[1][5] = offsetof(typeof(kernel), contents);

	assert_int_equal(load(sizeof(kernel), 0), 0);
	for (size_t size = kernel.pe_offset; size < sizeof(kernel); size++)
		assert_refused(load(size, 0), "truncated");
}

static void impossible_places_are_refused(void **state)
{
	(void)state;
	const uint64_t places[][2] = { { 0, 0 }, { 0, UINT64_MAX }, { -KERNEL_BASE, MIB } };
	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		kernel.text_offset = places[i][0];
		kernel.image_size = places[i][1];
		assert_refused(load(sizeof(kernel), 0), "impossible address");
	}
}

static void too_little_memory_is_refused_with_the_cure(void **state)
{
	(void)state;
	uint64_t room = memory.size - KERNEL_BASE - kernel.image_size;
	assert_int_equal(load(sizeof(kernel), room), 0);
	assert_refused(load(sizeof(kernel), room + 1), "give the VM more");
	kernel.image_size += room + 1;
	assert_refused(load(sizeof(kernel), 0), "give the VM more");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(the_largest_board_is_described),
		TEST(what_is_no_image_is_refused_by_name),
		TEST(an_efi_image_that_is_cut_short_is_refused),
		TEST(impossible_places_are_refused),
		TEST(too_little_memory_is_refused_with_the_cure),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
