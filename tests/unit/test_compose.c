/* Compose's variables and env files, and its reader on damaged input. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/mman.h>

#include "base/util.h"
#include "compose/dotenv.h"
#include "compose/project.h"
#include "compose/variables.h"
#include "output.h"

#include <cmocka.h>

static int file;
static struct fd_path path;

static void write_file(const char *text)
{
	assert_int_equal(ftruncate(file, 0), 0);
	assert_int_equal(pwrite(file, text, strlen(text), 0), strlen(text));
}

static void variables_are_filled_in(void **state)
{
	(void)state;
	static const char *const rows[][2] = {
		{ "$SET ${SET}s $SETs.", "v vs ." },
		{ "$$SET $$$SET $ $1 5$", "$SET $v $ $1 5$" },
		{ "${EMPTY:-a}|${EMPTY-b}|${UNSET-c}|${SET:-d}", "a||c|v" },
		{ "${EMPTY:+a}|${EMPTY+b}|${UNSET+c}|${SET:+d}", "|b||d" },
		{ "${UNSET:-${EMPTY:-$SET}} }", "v }" },
		{ "${UNSET:-{\"a\": {}}}", "{\"a\": {}}" },
		{ "${SET:-${UNSET?not reached}}${EMPTY?}", "v" },
		{ "${EMPTY:?}" },
		{ "${SET" },
		{ "${SET:-" },
		{ "${}" },
		{ "${SET/a/b}" },
	};
	auto_json json_t *variables = json_pack("{ss ss}", "SET", "v", "EMPTY", "");
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		auto_free char *text = variables_expand(variables, rows[i][0], "test");
		assert_string_equal(text ? text : "refused", rows[i][1] ? rows[i][1] : "refused");
	}
}

static void env_files_know_quotes_and_comments(void **state)
{
	(void)state;
	static const char *const rows[][2] = {
		{ "A=x#y # z", "x#y" },
		{ "A= # nothing", "" },
		{ "\texport  A : two words \n", "two words" },
		{ "A='$B \\n \\'' # z", "$B \\n '" },
		{ "B=b\nA=\"$B \\$B\\n\\\"\\q\"", "b $B\n\"\\q" },
		{ "A=\"one\r\ntwo\"\r\nC=", "one\ntwo" },
		{ "A=first\nA=${A}, second", "first, second" },
		{ "A=\"open" },
		{ "A='a'b" },
		{ "A B=c" },
		{ "=c" },
		{ "A=\xff" },
	};
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		auto_json json_t *found = json_object();
		write_file(rows[i][0]);
		assert_int_equal(dotenv_read(path.text, NULL, found), rows[i][1] ? 0 : FAILED);
		assert_string_equal(json_text(found, "A"), rows[i][1] ? rows[i][1] : "");
	}
}

static void a_value_that_doubles_meets_a_limit(void **state)
{
	(void)state;
	char text[1024] = "A=x\n";
	for (int i = 0; i < 64; i++)
		stpcpy(text + strlen(text), "A=$A$A\n");
	auto_json json_t *found = json_object();
	write_file(text);
	assert_int_equal(dotenv_read(path.text, NULL, found), FAILED);
}

static const char whole[] =
	"x-a: &a {restart: always, cpus: 1.5, labels: [a=b], tty: true}\n"
	"volumes: {v: {driver: local}}\n"
	"configs: {c: {content: x}}\n"
	"services:\n"
	"  c: {extends: b, ports: !reset [], tmpfs: /t, ulimits: {a: 1}, extra_hosts: {a: b}}\n"
	"  d: {extends: c, configs: [c, {source: c, mode: 0400}], sysctls: [a=b], scale: 2}\n"
	"  a:\n"
	"    <<: [*a]\n"
	"    build: {context: ., dockerfile: D, args: [K=V, K]}\n"
	"    command: sh -c \"a \\\"b\\\" '${X:-c}'\"\n"
	"    environment: {A: b, C: }\n"
	"    env_file: [{path: absent, required: false}]\n"
	"    ports: [1, 0.0.0.0:1-2:3-4/udp, {target: 5, published: 6}]\n"
	"    volumes: [/a, v:/b:ro, .:/c, {type: bind, source: /, target: /d}]\n"
	"    networks: {n: {aliases: [b]}}\n"
	"    depends_on: {b: {condition: service_healthy, required: false}}\n"
	"  b: {image: \"oci:x\", profiles: [], healthcheck: {test: [CMD-SHELL, a, b], retries: "
	"2}}\n";

/* Whatever is accepted has an image for each service; the sanitizers judge the rest. */
static bool loads(const char *text)
{
	auto_project struct project project = { 0 };
	write_file(text);
	if (project_load(&project, (char *[]){ NULL }) < 0)
		return false;

	const char *name;
	const json_t *service;
	json_object_foreach (project.services, name, service)
		assert_true(*json_text(json_object_get(service, "run"), "image"));
	return true;
}

static void damaged_files_are_read_or_refused(void **state)
{
	(void)state;
	static const char marks[] = " \n:-,[]{}\"'\\$&*~/0a";
	unsigned seed = 1, accepted = 0, rounds = 4000;
	assert_true(loads(whole));

	for (unsigned round = 0; round < rounds; round++) {
		char text[sizeof(whole)];
		memcpy(text, whole, sizeof(whole));
		char *at = text + rand_r(&seed) % (sizeof(whole) - 20);
		if (round % 2)
			*at = marks[rand_r(&seed) % (sizeof(marks) - 1)];
		else
			memset(at, ' ', (size_t)rand_r(&seed) % 20);
		accepted += loads(text);
	}
	assert_in_range(accepted, rounds / 10, rounds * 9 / 10);
}

int main(void)
{
	file = memfd_create("text", 0);
	path = fd_path(file, NULL);
	struct syntax syntax = { "test", { project_options } };
	options_parse(&syntax, (char *[]){ "-p", "test", "-f", path.text, NULL });
	clearenv();

	const struct CMUnitTest tests[] = {
		cmocka_unit_test(variables_are_filled_in),
		cmocka_unit_test(env_files_know_quotes_and_comments),
		cmocka_unit_test(a_value_that_doubles_meets_a_limit),
		cmocka_unit_test(damaged_files_are_read_or_refused),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
