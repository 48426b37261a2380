/* Command lines, environment files, ps filters, and the escaping of what vmctl prints. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>

#include "../../tools/vmctl/env.h"
#include "../../tools/vmctl/filter.h"
#include "../../tools/vmctl/output.h"
#include "base/text_file.h"
#include "base/util.h"

#undef fail
#include <cmocka.h>

static char said[4096];

/* Evaluates `call` with stderr going to `said`. */
#define listening(call)                                                                            \
	({                                                                                         \
		FILE *real = stderr;                                                               \
		said[0] = '\0';                                                                    \
		stderr = fmemopen(said, sizeof(said), "w");                                        \
		int result = (call);                                                               \
		fclose(stderr);                                                                    \
		stderr = real;                                                                     \
		result;                                                                            \
	})

static void assert_refused(int result, const char *saying)
{
	assert_int_equal(result, FAILED);
	if (!strstr(said, saying))
		fail_msg("\"%s\" is missing from: %s", saying, said);
	assert_string_equal(strchr(said, '\n'), "\n");
}

static void assert_words(const char *const *words, const char *expected)
{
	char joined[256] = "";
	for (size_t used = 0; words && *words; words++)
		used += (size_t)snprintf(joined + used, sizeof(joined) - used, "[%s]", *words);
	assert_string_equal(joined, expected);
}

static struct args {
	bool interactive, tty;
	const char *name;
	struct list env;
	uint64_t memory;
	char *words[16];
} args;

static int parse_words(bool ordered, const char *const *words)
{
	static const struct option options[] = {
		{ "interactive", 'i', .flag = &args.interactive },
		{ "tty", 't', .flag = &args.tty },
		{ "name", 0, "NAME", .text = &args.name },
		{ "env", 'e', "K=V", .list = &args.env },
		{ "memory", 'm', "SIZE", .size = &args.memory },
		{ 0 },
	};
	free(args.env.items);
	args = (struct args){ 0 };
	for (size_t i = 0; words[i]; i++)
		args.words[i] = (char *)words[i];
	struct syntax syntax = { "vmctl test", { options }, ordered };
	return listening(options_parse(&syntax, args.words));
}

#define parse(ordered, ...) parse_words(ordered, (const char *[]){ __VA_ARGS__, NULL })
#define assert_operands(expected) assert_words((const char *const *)args.words, expected)

static void a_value_may_be_joined_or_apart(void **state)
{
	(void)state;
	assert_int_equal(parse(false, "-e", "A=1", "-eB=2", "-e=C=3", "--env", "-D", "--env=E=5",
			       "--env=", "-ite", "F"),
			 0);
	assert_words(args.env.items, "[A=1][B=2][C=3][-D][E=5][][F]");
	assert_true(args.interactive && args.tty);
}

static void the_last_value_wins(void **state)
{
	(void)state;
	assert_int_equal(parse(false, "-m1g", "--memory=2m", "-it", "--tty=false"), 0);
	assert_int_equal(args.memory, 2 * MIB);
	assert_true(args.interactive && !args.tty);
}

static void options_may_follow_operands_until_a_double_dash(void **state)
{
	(void)state;
	assert_int_equal(parse(false, "a", "--name", "n", "-", "--", "-t", "--"), 4);
	assert_operands("[a][-][-t][--]");
	assert_string_equal(args.name, "n");
	assert_false(args.tty);
}

static void a_guests_command_keeps_its_own_options(void **state)
{
	(void)state;
	assert_int_equal(parse(true, "-i", "vm", "ls", "-t", "--", "--name"), 5);
	assert_operands("[vm][ls][-t][--][--name]");
	assert_true(args.interactive && !args.tty);
}

static void a_bad_option_is_named(void **state)
{
	(void)state;
	assert_refused(parse(false, "--nam=x"), "unknown option --nam: see `vmctl test --help`");
	assert_refused(parse(false, "-ixt"), "-x in -ixt");
	assert_refused(parse(false, "--name"), "--name needs a value");
	assert_refused(parse(false, "-m", "lots"), "--memory: \"lots\" is not a size");
	assert_refused(parse(false, "--tty=maybe"), "neither true nor false");
}

static int collect(const char *text, size_t size, const char *variable, struct list *env)
{
	auto_fd int file = memfd_create("env", MFD_CLOEXEC);
	assert_int_equal(write(file, text, size), size);
	struct fd_path path = fd_path(file, NULL);
	struct list files = { (const char *[]){ path.text }, 1 };
	struct list variables = { &variable, variable != NULL };
	return listening(env_collect(&files, &variables, env));
}

static void assert_env(const char *text, const char *variable, const char *expected)
{
	auto_env struct list env = { 0 };
	assert_int_equal(collect(text, strlen(text), variable, &env), 0);
	assert_words(env.items, expected);
}

static void assert_env_refused(const char *text, size_t size, const char *saying)
{
	auto_env struct list env = { 0 };
	assert_refused(collect(text, size, NULL, &env), saying);
	assert_null(strstr(said, "secret"));
}

#define refuses_file(literal, saying) assert_env_refused(literal, sizeof(literal) - 1, saying)

static void an_env_file_reads_the_same_however_it_was_saved(void **state)
{
	(void)state;
	const char *const same[] = {
		"A=1\nB=é\n",
		"A=1\nB=é",
		"A=1\r\nB=é\r\n",
		"\357\273\277A=1\nB=é\n",
		"\xef\xbb\xbf# comment\r\n\r\n \t\r\n  A=1\n\t# C=3\nB=é\n\n",
	};
	for (size_t i = 0; i < ARRAY_SIZE(same); i++)
		assert_env(same[i], NULL, "[A=1][B=é]");
	assert_env("", NULL, "");
}

static void a_value_is_taken_literally(void **state)
{
	(void)state;
	assert_env("A=\"$x\" # y=z \nB=\n", NULL, "[A=\"$x\" # y=z ][B=]");
}

static void a_value_that_a_shell_would_read_otherwise_gets_a_warning(void **state)
{
	(void)state;
	assert_env("A='1'\nB=2 # two\nC=3 \n", NULL, "[A='1'][B=2 # two][C=3 ]");
	assert_non_null(strstr(said, "line 1: the quotes"));
	assert_non_null(strstr(said, "line 2: the \"#\""));
	assert_non_null(strstr(said, "line 3: the trailing spaces"));
	assert_env("A=it's\r\nB=x#y\nC=\n", NULL, "[A=it's][B=x#y][C=]");
	assert_string_equal(said, "");
}

static void a_bare_name_takes_the_callers_value_and_flags_come_last(void **state)
{
	(void)state;
	setenv("VMCTL_SET", "mine", 1);
	unsetenv("VMCTL_UNSET");
	assert_env("VMCTL_UNSET\nVMCTL_SET\r\nA=1\n", "A=2", "[VMCTL_SET=mine][A=1][A=2]");
	assert_env("", "VMCTL_SET", "[VMCTL_SET=mine]");
}

static void a_bad_env_file_names_the_line_and_never_the_value(void **state)
{
	(void)state;
	refuses_file("A=1\n\n=secret\n", "line 3: a variable has no name");
	refuses_file("A = secret\n", "line 1: the name \"A \" has a space");
	refuses_file("export A=secret\n", "\"export\" is for shells");
	refuses_file("A=1\nB=secret\0\n", "line 2: there is a NUL");
	refuses_file("A=secret\xe9\n", "line 1: A is not UTF-8");
	refuses_file("A=secret\rB=2\r", "carriage return");
	refuses_file("\xff\xfe"
		     "A\0=\0",
		     "UTF-16");
}

static void an_env_file_has_a_size_limit(void **state)
{
	(void)state;
	auto_free char *text = calloc(1, TEXT_FILE_MAX_SIZE + 2);
	memset(text, '#', TEXT_FILE_MAX_SIZE);
	assert_env(text, NULL, "");
	assert_env_refused(text, TEXT_FILE_MAX_SIZE + 1, "over the limit of 1 MiB");
}

static void assert_selects(const char *first, const char *second, const char *expected)
{
	auto_json json_t *vms = json_pack(
		"[{ss ss ss s{ss ss}} {ss ss ss ss s{ss}} {ss ss ss ss}]", "id", "aa11", "name",
		"web", "state", "running", "labels", "tier", "front", "team", "x", "id", "bb22",
		"name", "web-1", "state", "paused", "parent", "aa11", "labels", "tier", "back",
		"id", "cc33", "name", "db", "state", "stopped", "parent", "dd44");
	struct list filters = { (const char *[]){ first, second }, second ? 2 : 1 };
	assert_int_equal(filters_check(&filters), 0);

	const char *names[4] = { 0 };
	for (size_t i = 0, count = 0; i < 3; i++)
		if (filters_match(&filters, json_array_get(vms, i), vms))
			names[count++] = json_text(json_array_get(vms, i), "name");
	assert_words(names, expected);
}

static void filters_of_one_key_widen_and_others_narrow(void **state)
{
	(void)state;
	assert_selects("name=web", NULL, "[web][web-1]");
	assert_selects("name=^web$", "name=db", "[web][db]");
	assert_selects("name=web", "id=bb", "[web-1]");
	assert_selects("state=paused", "status=exited", "[web-1][db]");
	assert_selects("parent=web", "parent=dd", "[web-1][db]");
	assert_selects("label=tier", NULL, "[web][web-1]");
	assert_selects("label=tier", "label=team=x", "[web]");
	assert_selects("label=tier=fro", NULL, "");
}

static void a_filter_that_could_select_the_wrong_vms_is_refused(void **state)
{
	(void)state;
	const char *bad[] = { "name=", "colour=red", "name", "state=runing", "name=(" };
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		struct list filters = { &bad[i], 1 };
		assert_refused(listening(filters_check(&filters)), bad[i]);
	}
}

static void assert_printable(const char *text, const char *expected, size_t expected_width)
{
	size_t width;
	auto_free char *safe = printable(text, &width);
	assert_string_equal(safe, expected);
	assert_int_equal(width, expected_width);
}

static void printed_text_cannot_steer_a_terminal(void **state)
{
	(void)state;
	assert_printable("é日本", "é日本", 5);
	assert_printable("\x1b[2J\r\n\x7f", "\\x1b[2J\\x0d\\n\\x7f", 17);
	assert_printable("\xc2\x9b", "\\xc2\\x9b", 8);
	assert_printable("\xe2\x80\xae\xe2\x80\xac", "\\xe2\\x80\\xae\\xe2\\x80\\xac", 24);
	assert_printable("\xff\xe6\x97", "\\xff\\xe6\\x97", 12);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_value_may_be_joined_or_apart),
		cmocka_unit_test(the_last_value_wins),
		cmocka_unit_test(options_may_follow_operands_until_a_double_dash),
		cmocka_unit_test(a_guests_command_keeps_its_own_options),
		cmocka_unit_test(a_bad_option_is_named),
		cmocka_unit_test(an_env_file_reads_the_same_however_it_was_saved),
		cmocka_unit_test(a_value_is_taken_literally),
		cmocka_unit_test(a_value_that_a_shell_would_read_otherwise_gets_a_warning),
		cmocka_unit_test(a_bare_name_takes_the_callers_value_and_flags_come_last),
		cmocka_unit_test(a_bad_env_file_names_the_line_and_never_the_value),
		cmocka_unit_test(an_env_file_has_a_size_limit),
		cmocka_unit_test(filters_of_one_key_widen_and_others_narrow),
		cmocka_unit_test(a_filter_that_could_select_the_wrong_vms_is_refused),
		cmocka_unit_test(printed_text_cannot_steer_a_terminal),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
