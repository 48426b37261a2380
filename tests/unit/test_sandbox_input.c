/* What a guest sends to vmfork-sandboxd means the same wherever it is cut. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "sandbox/http/reply.h"

#define BAD "\xef\xbf\xbd"

static void becomes(const char *output, const char *wanted)
{
	for (size_t size = strlen(output), step = 1; step <= size; step++) {
		auto_bytes struct bytes waiting = { 0 };
		auto_bytes struct bytes all = { 0 };
		for (size_t at = 0; at < size; at += step) {
			bytes_add(&waiting, output + at, MIN(step, size - at));
			auto_json json_t *text = bytes_encode(&waiting, false, at + step < size);
			bytes_add(&all, json_string_value(text), json_string_length(text));
		}
		assert_string_equal(all.data, wanted);
	}
}

static void output_becomes_valid_text(void **state)
{
	(void)state;
	becomes("aé€😀", "aé€😀");
	becomes("\xff\x80z", BAD BAD "z");
	becomes("\xe2\x82z\xf0\x9f\x98", BAD "z" BAD);
	becomes("\xc0\xaf\xed\xa0\x80", BAD BAD BAD BAD BAD);
	becomes("\xf4\x90", BAD BAD);
}

/* `wanted` is the status, each header in brackets, and the body; or else words of the error. */
static void parses(const char *sent, const char *wanted)
{
	for (size_t size = strlen(sent), step = 1; step <= size; step++) {
		auto_bytes struct bytes got = { 0 };
		struct reply reply;
		struct error err;
		int result = 0;

		reply_init(&reply, false);
		for (size_t at = 0; result == 0 && !reply.is_complete; at = MIN(at + step, size))
			result = reply_feed(&reply, sent + at, MIN(step, size - at), &err);
		bytes_format(&got, "%u", reply.status);
		for (const char *name = NULL, *value; reply_next_header(&reply, &name, &value);)
			bytes_format(&got, "[%s=%s]", name, value);
		bytes_format(&got, "%s", bytes_text(&reply.body));
		reply_free(&reply);

		if (result < 0 ? !strstr(err.message, wanted) : strcmp(got.data, wanted) != 0)
			fail_msg("in steps of %zu: %s", step, result < 0 ? err.message : got.data);
	}
}

static void a_reply_ends_where_it_says(void **state)
{
	(void)state;
	parses("HTTP/1.0 200 OK\r\nA: b c\r\nEmpty:\r\nD: e\r\n\r\nall",
	       "200[A=b c][Empty=][D=e]all");
	parses("HTTP/1.1 404 x\r\nContent-Length: 2\r\n\r\nokmore", "404[Content-Length=2]ok");
	parses("HTTP/1.1 103 x\r\nA: b\r\n\r\nHTTP/1.1 204 x\r\nLast:\r\n\r\nmore", "204[Last=]");
	parses("HTTP/1.1 200 x\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nA: "
	       "b\r\n\r\nmore",
	       "200[Transfer-Encoding=chunked]ok");
}

static void a_broken_reply_is_an_error(void **state)
{
	(void)state;
	parses("hello\r\n", "not HTTP");
	parses("HTTP/1.1 200 x\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nok", "not HTTP");
	parses("HTTP/1.1 200 x\r\nContent-Length: 3\r\n\r\nok", "closed the connection");
	parses("HTTP/1.1 200 x\r\nA", "closed the connection");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(output_becomes_valid_text),
		cmocka_unit_test(a_reply_ends_where_it_says),
		cmocka_unit_test(a_broken_reply_is_an_error),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
