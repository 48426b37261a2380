/* Ports and destinations as people type them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include "base/address.h"
#include "base/util.h"

#include <cmocka.h>

static struct error err;

static void a_port_has_one_meaning_however_it_is_written(void **state)
{
	(void)state;
	static const char *const cases[][2] = {
		{ "8080:80", "127.0.0.1:8080:80/tcp" },
		{ "80", "127.0.0.1:0:80/tcp" },
		{ "53/udp", "127.0.0.1:0:53/udp" },
		{ "0:53/UDP", "127.0.0.1:0:53/udp" },
		{ "0.0.0.0::80", "0.0.0.0:0:80/tcp" },
		{ "localhost:1:2", "127.0.0.1:1:2/tcp" },
		{ "255.255.255.255:65535:65535/tcp", "255.255.255.255:65535:65535/tcp" },
	};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		for (size_t form = 0; form < 2; form++) {
			struct port port;
			assert_int_equal(port_parse(cases[i][form], &port, &err), 0);
			assert_string_equal(port_text(port).text, cases[i][1]);
		}
	}
}

static void a_bad_port_is_quoted(void **state)
{
	(void)state;
	static const char *const cases[] = {
		"",	     "0",	   ":80",	"80:",	   "80:0",
		"65536:80",  "-1:80",	   "1-2:1-2",	"80/sctp", "[::1]:80:80",
		"host:1:80", "1.2.3:1:80", "1:2:3:4:5", "80:80 ",  "80/",
	};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(port_parse(cases[i], &(struct port){ 0 }, &err), -EINVAL);
		assert_non_null(strstr(err.message, cases[i]));
	}
}

static void a_destination_has_one_meaning_however_it_is_written(void **state)
{
	(void)state;
	static const char *const cases[][2] = {
		{ "10.1.2.3", "10.1.2.3/32" },
		{ "10.1.2.3/8", "10.0.0.0/8" },
		{ "1.2.3.4/0", "0.0.0.0/0" },
		{ "10.1.2.3:5432", "10.1.2.3/32:5432" },
		{ "192.168.255.255/16:53/udp", "192.168.0.0/16:53/udp" },
	};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		for (size_t form = 0; form < 2; form++) {
			struct destination destination;
			assert_int_equal(destination_parse(cases[i][form], &destination, &err), 0);
			assert_string_equal(destination_text(destination).text, cases[i][1]);
		}
	}
}

static void a_name_matches_whole_labels_in_any_case(void **state)
{
	(void)state;
	static const struct {
		const char *allowed, *name;
		bool matches;
	} cases[] = {
		{ "Example.org.:443", "example.ORG", true },
		{ "example.org", "a.example.org", false },
		{ "*.example.org", "a.b.example.org", true },
		{ "*.example.org", "example.org", false },
		{ "*.example.org", "anexample.org", false },
		{ "*.example.org", "a\\.example.org", false },
	};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct destination destination;
		assert_int_equal(destination_parse(cases[i].allowed, &destination, &err), 0);
		assert_int_equal(destination_has_name(&destination, cases[i].name),
				 cases[i].matches);
	}
}

static void a_bad_destination_is_quoted(void **state)
{
	(void)state;
	static const char *const cases[] = {
		"",
		"10.0.0.0/33",
		"10.0.0.0/",
		"10.0.0.1:0",
		"10.0.0.1:",
		"::1",
		"example..org",
		"*.",
		"a.*.org",
		"10.0.0.256",
		"example.org/path",
		"example.org:",
		"10.0.0.1/tcp",
		"127.0.0.2",
		"010.0.0.1",
		"10.0.0.1\n",
		"10.0.0.1:1 accept",
		"10.0.0.1:000000000000000000000000000000000000000000000000000000000000000000001",
	};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(destination_parse(cases[i], &(struct destination){ 0 }, &err),
				 -EINVAL);
		assert_non_null(strstr(err.message, cases[i]));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_port_has_one_meaning_however_it_is_written),
		cmocka_unit_test(a_bad_port_is_quoted),
		cmocka_unit_test(a_destination_has_one_meaning_however_it_is_written),
		cmocka_unit_test(a_name_matches_whole_labels_in_any_case),
		cmocka_unit_test(a_bad_destination_is_quoted),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
