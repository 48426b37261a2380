/* The steps that a template's Dockerfile comes to. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "sandbox/dockerfile/dockerfile.h"
#include "sandbox/util/bytes.h"

static struct error err;

/* The image has HOME=/root, and the build the argument GIVEN=given. */
static json_t *plan(const char *text)
{
	auto_json json_t *spec = json_pack("{ss s{ss} s[{ss} {ss} {ss}]}", "dockerfile", text,
					   "build_args", "GIVEN", "given", "context", "path",
					   "a.txt", "path", "src/b.txt", "path", "src/deep/c");
	auto_json json_t *image_env = json_pack("[s]", "HOME=/root");
	auto_json json_t *process = json_pack("{s{}}", "env");
	auto_json json_t *parsed = dockerfile_parse(spec, &err);
	return parsed ? dockerfile_plan(spec, image_env, process, &err) : NULL;
}

static json_t *plan_after_from(const char *text)
{
	auto_bytes struct bytes whole = { 0 };
	bytes_format(&whole, "ARG GLOBAL=global\nFROM image\n%s\nRUN end", text);
	json_t *steps = plan(whole.data);
	if (!steps)
		fail_msg("%s: %s", text, err.message);
	return steps;
}

static void sets_x(const char *text, const char *value)
{
	auto_json json_t *steps = plan_after_from(text);
	assert_string_equal(json_text(json_object_get(json_array_get(steps, 0), "env"), "X"),
			    value);
}

static void writes(const char *text, const char *paths)
{
	auto_json json_t *steps = plan_after_from(text);
	auto_bytes struct bytes written = { 0 };
	for (size_t i = 0; i < json_array_size(steps); i++)
		if (json_object_get(json_array_get(steps, i), "file"))
			bytes_format(&written, "%s%s", written.size ? " " : "",
				     json_text(json_array_get(steps, i), "path"));
	assert_string_equal(bytes_text(&written), paths);
}

static void refuses(const char *text, const char *saying)
{
	auto_json json_t *steps = plan(text);
	if (steps || err.code != EINVAL || !strstr(err.message, saying))
		fail_msg("%.200s: %s", text, steps ? "was accepted" : err.message);
}

static void variables_follow_dockers_rules(void **state)
{
	(void)state;
	sets_x("ENV X=\"a  $HOME\" Y=b", "a  /root");
	sets_x("env X a  'b'", "a  b");
	sets_x("ENV X='$HOME'\\ \\$HOME", "$HOME $HOME");
	sets_x("ENV X=${NONE:-${HOME}/x}${HOME:+y}${NONE:+z}", "/root/xy");
	sets_x("ENV Y=1\nENV Y=2 X=$Y", "1");
	sets_x("ENV X=$GLOBAL$GIVEN", "");
	sets_x("ARG GLOBAL GIVEN=default\nENV X=$GLOBAL$GIVEN", "globalgiven");
	sets_x("ENV X=env\nARG X=arg", "env");
	sets_x("ENV X=a\\ \r\n  # A comment\r\n\r\nb", "ab");
}

static void a_command_is_passed_on_as_it_was_written(void **state)
{
	(void)state;
	auto_json json_t *steps = plan_after_from(
		"RUN echo \"$HOME\" $((1 << 2)) # kept\nSHELL [\"bash\", \"-ec\"]\n"
		"RUN [\"a\", \"$HOME\"]\nRUN --mount=type=cache,target=/c [ -e x ]");
	auto_json json_t *wanted = json_pack("[[sss] [ss] [sss]]", "/bin/sh", "-c",
					     "echo \"$HOME\" $((1 << 2)) # kept", "a", "$HOME",
					     "bash", "-ec", "[ -e x ]");
	for (size_t i = 0; i < json_array_size(wanted); i++)
		assert_true(json_equal(json_object_get(json_array_get(steps, i), "command"),
				       json_array_get(wanted, i)));
}

static void copies_go_where_docker_puts_them(void **state)
{
	(void)state;
	writes("COPY a.txt /new", "/new");
	writes("COPY ./a.txt /new/", "/new/a.txt");
	writes("COPY src /to", "/to/b.txt /to/deep/c");
	writes("COPY src/. a.txt /to/", "/to/b.txt /to/deep/c /to/a.txt");
	writes("WORKDIR /w\nWORKDIR x\nADD . y", "/w/x/y/a.txt /w/x/y/src/b.txt /w/x/y/src/deep/c");
	writes("COPY [\"*.txt\", \"none*\", \"$HOME/\"]", "/root/a.txt");
	writes("COPY s*/d* /to", "/to/c");
}

static void what_cannot_be_done_is_refused_with_its_line(void **state)
{
	(void)state;
	refuses("Dockerfile", "unknown instruction Dockerfile");
	refuses("# Nothing", "no FROM");
	refuses("RUN a", "before FROM");
	refuses("FROM scratch", "FROM IMAGE");
	refuses("FROM a\n\nFROM b", "line 3: only one stage");
	refuses("FROM a\nCOPY --from=b c d", "--from=b is not supported");
	refuses("FROM a\nCOPY ../secret /", "not in the context");
	refuses("FROM a\nADD https://example.com/a /", "neither fetches");
	refuses("FROM a\nRUN cat <<END\nEND", "here-documents");
	refuses("FROM a\nENV A=\"b", "never closed");

	auto_bytes struct bytes bomb = { 0 };
	bytes_format(&bomb, "FROM a\nENV A=a");
	for (int i = 0; i < 64; i++)
		bytes_format(&bomb, "\nENV A=$A$A");
	refuses(bomb.data, "too much text");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(variables_follow_dockers_rules),
		cmocka_unit_test(a_command_is_passed_on_as_it_was_written),
		cmocka_unit_test(copies_go_where_docker_puts_them),
		cmocka_unit_test(what_cannot_be_done_is_refused_with_its_line),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
