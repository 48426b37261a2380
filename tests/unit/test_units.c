/* Sizes, durations and counts, as people type them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "base/units.h"
#include "base/util.h"

typedef const char *parser(const char *text, uint64_t *value);

static void accepts(parser *parse, const char *text, uint64_t expected)
{
	uint64_t value = 1234;
	const char *problem = parse(text, &value);
	if (problem || value != expected)
		fail_msg("\"%s\" %s: %llu", text, problem ? problem : "is misread",
			 (unsigned long long)value);
}

static void refuses(parser *parse, const char *text, const char *saying)
{
	uint64_t value = 1234;
	const char *problem = parse(text, &value);
	if (!problem || !strstr(problem, saying))
		fail_msg("\"%s\" %s", text, problem ? problem : "was accepted");
	assert_int_equal(value, 1234);
}

static void every_spelling_of_a_size_is_binary(void **state)
{
	(void)state;
	const char *const same[] = { "512m",  "512M",	 "512MB", "512mb",   "512MiB",
				     "512Mi", "512 MiB", "0.5g",  "524288k", "536870912" };
	for (size_t i = 0; i < ARRAY_SIZE(same); i++)
		accepts(parse_size, same[i], 512 * MIB);
	accepts(parse_size, "1.5g", 1536 * MIB);
	accepts(parse_size, "2T", 2048 * GIB);
	accepts(parse_size, "010b", 10);
}

static void what_is_no_size_is_refused(void **state)
{
	(void)state;
	const char *const bad[] = { "",	    "m",   "-1g",  "+1g",   "1x",  "1gg",   "1,5g",
				    "0x10", "1e3", "1.g.", "1.2.3", "inf", "1MiBs", "." };
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		refuses(parse_size, bad[i], "not a size");
	refuses(parse_size, "1.5", "add a unit");
	refuses(parse_size, "0", "too small");
	refuses(parse_size, "0g", "too small");
}

static void a_size_never_wraps(void **state)
{
	(void)state;
	accepts(parse_size, "9223372036854775807", INT64_MAX);
	refuses(parse_size, "9223372036854775808", "too large");
	refuses(parse_size, "18446744073709551617", "too large");
	refuses(parse_size, "17179869185g", "too large");
	refuses(parse_size, "8192p", "too large");
	refuses(parse_size, "340282366920938463463374607431768211457p", "too large");
}

static void a_printed_size_reads_back(void **state)
{
	(void)state;
	assert_string_equal(format_size(1536 * MIB).text, "1.5GiB");
	for (unsigned shift = 0; shift < 60; shift++)
		accepts(parse_size, format_size(UINT64_C(1) << shift).text, UINT64_C(1) << shift);
}

static void durations_add_their_parts(void **state)
{
	(void)state;
	accepts(parse_duration, "500ms", 500);
	accepts(parse_duration, "30s", 30000);
	accepts(parse_duration, "30", 30000);
	accepts(parse_duration, "0.25", 250);
	accepts(parse_duration, "5m", 300000);
	accepts(parse_duration, "1h30m", 5400000);
	accepts(parse_duration, "1.5h", 5400000);
	accepts(parse_duration, "1m 1s 1ms", 61001);
	accepts(parse_duration, "0", 0);
}

static void a_tiny_duration_does_not_become_for_ever(void **state)
{
	(void)state;
	accepts(parse_duration, "0.1ms", 1);
}

static void what_is_no_duration_is_refused(void **state)
{
	(void)state;
	const char *const bad[] = { "", "s", "-1", "1h30", "5x", "1mss", "1s,", "1:30" };
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		refuses(parse_duration, bad[i], "not a duration");
	refuses(parse_duration, "9223372036854776", "too large");
	refuses(parse_duration, "99999999999999999999999999999999999999999d", "too large");
	refuses(parse_duration, "9223372036854775807ms1ms", "too large");
}

static void a_count_is_whole_and_positive(void **state)
{
	(void)state;
	accepts(parse_count, "1", 1);
	accepts(parse_count, "010", 10);
	const char *const bad[] = { "", "0", "-1", "1.5", "2x", " 2" };
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		refuses(parse_count, bad[i], "whole number");
	refuses(parse_count, "4294967297", "too large");
	refuses(parse_count, "18446744073709551617", "too large");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_spelling_of_a_size_is_binary),
		cmocka_unit_test(what_is_no_size_is_refused),
		cmocka_unit_test(a_size_never_wraps),
		cmocka_unit_test(a_printed_size_reads_back),
		cmocka_unit_test(durations_add_their_parts),
		cmocka_unit_test(a_tiny_duration_does_not_become_for_ever),
		cmocka_unit_test(what_is_no_duration_is_refused),
		cmocka_unit_test(a_count_is_whole_and_positive),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
