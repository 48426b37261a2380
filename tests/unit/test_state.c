#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>

#include "base/io.h"
#include "base/util.h"
#include "snapshot/state.h"

#include <cmocka.h>

static int file;
static off_t file_size;
static struct state loaded;
static struct error err;

static int set_up(void **state)
{
	(void)state;
	auto_state struct state saved = { 0 };
	for (uint32_t i = 0; i < 2; i++) {
		uint64_t number = 100 + i;
		bool flag = i;
		state_section(&saved, "TEST", i);
		state_field(&saved, number);
		state_flag(&saved, &flag);
	}
	file = memfd_create("state", MFD_CLOEXEC);
	assert_int_equal(state_write(&saved, file, &err), 0);
	file_size = lseek(file, 0, SEEK_END);
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	state_free(&loaded);
	return close(file);
}

static void sections_load_as_saved_in_any_order(void **state)
{
	(void)state;
	assert_int_equal(state_read(&loaded, file, &err), 0);
	for (int i = 1; i >= 0; i--) {
		uint64_t number = 0;
		bool flag = !i;
		state_section(&loaded, "TEST", i);
		state_field(&loaded, number);
		state_flag(&loaded, &flag);
		assert_int_equal(number, 100 + i);
		assert_int_equal(flag, i);
	}
	assert_int_equal(state_result(&loaded, &err), 0);
}

static void every_truncation_is_refused(void **state)
{
	(void)state;
	for (off_t size = file_size - 1; size >= 0; size--) {
		assert_int_equal(ftruncate(file, size), 0);
		assert_int_equal(state_read(&loaded, file, &err), -EBADMSG);
	}
}

static void flip(off_t offset)
{
	uint8_t byte;
	assert_int_equal(pread_full(file, &byte, 1, offset), 0);
	byte ^= 0xff;
	assert_int_equal(pwrite_full(file, &byte, 1, offset), 0);
}

static void every_flipped_byte_is_refused(void **state)
{
	(void)state;
	for (off_t offset = 0; offset < file_size; offset++) {
		flip(offset);
		assert_int_equal(state_read(&loaded, file, &err), -EBADMSG);
		flip(offset);
	}
	assert_int_equal(state_read(&loaded, file, &err), 0);
}

static void a_missing_section_is_named_and_later_fields_are_zero(void **state)
{
	(void)state;
	uint64_t number = 1;
	assert_int_equal(state_read(&loaded, file, &err), 0);
	state_section(&loaded, "TEST", 2);
	state_section(&loaded, "TEST", 0);
	state_field(&loaded, number);
	assert_int_equal(number, 0);
	assert_int_equal(state_result(&loaded, &err), -EBADMSG);
	assert_non_null(strstr(err.message, "no section TEST 2"));
}

static void a_short_section_does_not_read_into_the_next(void **state)
{
	(void)state;
	uint64_t number = 0;
	assert_int_equal(state_read(&loaded, file, &err), 0);
	state_section(&loaded, "TEST", 0);
	state_field(&loaded, number);
	state_field(&loaded, number);
	assert_int_equal(number, 0);
	assert_int_equal(state_result(&loaded, &err), -EBADMSG);
	assert_non_null(strstr(err.message, "a short section"));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(sections_load_as_saved_in_any_order),
		TEST(every_truncation_is_refused),
		TEST(every_flipped_byte_is_refused),
		TEST(a_missing_section_is_named_and_later_fields_are_zero),
		TEST(a_short_section_does_not_read_into_the_next),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
