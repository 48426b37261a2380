/* The many spellings of one image come to one name. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include "base/image_ref.h"
#include "base/util.h"

#include <cmocka.h>

static struct image_ref ref;
static struct error err;

static void names_take_their_shortest_full_form(void **state)
{
	(void)state;
	static const char *const rows[][2] = {
		{ "redis", "redis:latest" },
		{ "docker://docker.io/library/redis:7", "redis:7" },
		{ "index.docker.io/library/a/b", "library/a/b:latest" },
		{ "host:5000/app", "host:5000/app:latest" },
		{ "app:1@sha256:ab", "app@sha256:ab" },
		{ "oci:./layout:v1", "oci:/tmp/layout:v1" },
	};
	assert_int_equal(chdir("/tmp"), 0);
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		assert_int_equal(image_ref_parse(&ref, rows[i][0], true, &err), 0);
		assert_string_equal(ref.name, rows[i][1]);
	}
	assert_string_equal(ref.file, "/tmp/layout/index.json");
}

static void only_loopback_goes_without_a_certificate(void **state)
{
	(void)state;
	static const char *const names[] = {
		"127.0.0.1:5000/a", "localhost/a", /* The rest are elsewhere. */
		"localhost",	    "localhost.example/a", "127.0.0.1.example/a", "128.0.0.1/a",
	};
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		assert_int_equal(image_ref_parse(&ref, names[i], false, &err), 0);
		assert_int_equal(ref.is_on_loopback, i < 2);
	}
}

static void what_could_be_an_option_or_a_relative_path_is_refused(void **state)
{
	(void)state;
	static const char *const names[] = { "", "--help", "a b", "a\n", "/a", "oci:", "oci:here" };
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		assert_int_equal(image_ref_parse(&ref, names[i], false, &err), -EINVAL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(names_take_their_shortest_full_form),
		cmocka_unit_test(only_loopback_goes_without_a_certificate),
		cmocka_unit_test(what_could_be_an_option_or_a_relative_path_is_refused),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
