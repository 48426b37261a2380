/* What the daemon makes of older kernels. Their /proc files are made up. */
#include <linux/kernel-page-flags.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>

#include "base/bitmap.h"
#include "base/io.h"
#include "daemon/host/kernel.h"
#include "daemon/ram/pagemap.h"

#include <cmocka.h>

#define HUGE UINT64_C(512)
#define PRESENT (UINT64_C(1) << 63)

static struct error err;
static int pagemap, kpageflags;

int __wrap_open64(const char *path, int flags);

int __wrap_open64(const char *path, int flags)
{
	(void)flags;
	return dup(strstr(path, "kpageflags") ? kpageflags : pagemap);
}

static void put(int fd, uint64_t index, uint64_t entry)
{
	assert_int_equal(pwrite_full(fd, &entry, sizeof(entry), index * sizeof(entry)), 0);
}

/* None has the file bit. The private pages lie in consecutive frames too, as they often do. */
static void a_huge_page_of_a_file_is_not_private(void **state)
{
	(void)state;
	const uint64_t flags[] = { 1 << KPF_THP, 1 << KPF_ANON, 1 << KPF_THP | 1 << KPF_ANON, 0 };
	uint64_t private[ARRAY_SIZE(flags) * HUGE / 64] = { 0 }, pages = ARRAY_SIZE(flags) * HUGE;

	pagemap = memfd_create("pagemap", MFD_CLOEXEC);
	kpageflags = memfd_create("kpageflags", MFD_CLOEXEC);
	for (uint64_t page = 0; page < pages; page++) {
		put(pagemap, page, PRESENT | (HUGE + page));
		put(kpageflags, HUGE + page, flags[page / HUGE]);
	}
	assert_int_equal(pagemap_mark((struct mapping){ 1, 0, pages }, private, NULL, &err), 0);
	for (uint64_t page = 0; page < pages; page++)
		assert_int_equal(bitmap_test(private, page), page >= HUGE);
}

static void the_cgroup_lock_is_named_where_no_cure_is_in_place(void **state)
{
	(void)state;
	const struct host_kernel well[] = {
		{ "5.19.0-46-generic", true },
		{ "6.1.0-47-amd64", false },
		{ "6.1.0-47-amd64", true, true },
		{ "6.12.43+deb13-amd64", true },
		{ "7.0.1", true },
	};
	for (size_t i = 0; i < ARRAY_SIZE(well); i++)
		assert_int_equal(kernel_check(&well[i], &err), 0);

	assert_true(kernel_check(&(struct host_kernel){ "6.12.4", true }, &err) < 0);
	assert_true(kernel_check(&(struct host_kernel){ "6.8.0-60-generic", true }, &err) < 0);
	assert_true(kernel_check(&(struct host_kernel){ "6.1.0-47-amd64", true }, &err) < 0);
	assert_non_null(strstr(err.message, "favordynmods"));
	assert_non_null(strstr(err.message, "nx_huge_pages=never"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_huge_page_of_a_file_is_not_private),
		cmocka_unit_test(the_cgroup_lock_is_named_where_no_cure_is_in_place),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
