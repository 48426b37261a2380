/* The guest's root is an empty directory, so its agent is the only program that the test needs. */
#include "selftest.h"

#include <string.h>
#include <sys/utsname.h>

#include "base/util.h"
#include "client.h"
#include "doctor_check.h"
#include "terminal.h"

#define PATTERN_WORDS (MIB / sizeof(uint64_t))
#define STALL_MS 60000

enum role {
	PARENT,
	CHILD,
	GRANDCHILD,
	ROLES
};

/* The first is in RAM, and the second on the disk. */
static const char *const paths[] = { "/run/selftest", "/selftest" };

struct test {
	struct vmfork_store *store;
	char *ids[ROLES];
	uint64_t seeds[ROLES]; /* Of the pattern that each VM's files should hold. */
	uint64_t pattern[PATTERN_WORDS];
	struct outcome outcome;
	const char *mismatch; /* The path of a file that is wrong. */
};

static struct outcome *next_outcome(struct test *test)
{
	outcome_free(&test->outcome);
	test->outcome = (struct outcome){ 0 };
	return &test->outcome;
}

static void make_pattern(struct test *test, enum role role)
{
	for (size_t i = 0; i < PATTERN_WORDS; i++)
		test->pattern[i] = (test->seeds[role] + i) * UINT64_C(0x9e3779b97f4a7c15);
}

static int open_file(struct test *test, enum role role, const char *path, uint32_t flags,
		     struct vmfork_file **file)
{
	struct vmfork_file_options options = { sizeof(options), flags, STALL_MS };
	return vmfork_file_open(test->store, test->ids[role], path, &options, file,
				&next_outcome(test)->error);
}

static int write_files(struct test *test, enum role role)
{
	struct vmfork_error **error = &test->outcome.error;
	int status = 0;

	test->seeds[role] = now_ns();
	make_pattern(test, role);
	for (size_t i = 0; status == 0 && i < ARRAY_SIZE(paths); i++) {
		struct vmfork_file *file = NULL;
		status = open_file(test, role, paths[i], VMFORK_FILE_WRITE, &file) ?:
			 vmfork_file_write(file, test->pattern, sizeof(test->pattern), error) ?:
			 vmfork_file_commit(file, error);
		vmfork_file_close(file);
	}
	return status;
}

static int verify_file(struct test *test, enum role role, const char *path)
{
	struct vmfork_file *file = NULL;
	const void *data;
	size_t at = 0, size = 1;
	bool is_same = true;

	int status = open_file(test, role, path, 0, &file);
	for (; status == 0 && is_same && size; at += size) {
		status = vmfork_file_read(file, &data, &size, &test->outcome.error);
		is_same = status < 0 || !size ||
			  (size <= sizeof(test->pattern) - at &&
			   memcmp((char *)test->pattern + at, data, size) == 0);
	}
	vmfork_file_close(file);
	if (status == 0 && (!is_same || at != sizeof(test->pattern)))
		test->mismatch = path;
	return test->mismatch ? -EBADMSG : status;
}

static int verify(struct test *test, enum role role)
{
	make_pattern(test, role);
	return verify_file(test, role, paths[0]) ?: verify_file(test, role, paths[1]);
}

static int boot(struct test *test, const char *root)
{
	struct outcome *outcome = next_outcome(test);
	struct vmfork_run_options options = {
		sizeof(options),     .rootfs = root,
		.memory = 128 * MIB, .disk_size = 32 * MIB,
		.cpus = 2,	     .labels = (const char *const[]){ "vmfork.selftest", NULL },
	};

	int status = vmfork_run(test->store, &options, &outcome->result, &outcome->error);
	if (status < 0)
		return status;
	test->ids[PARENT] = allocated(strdup(vmfork_result_string(outcome->result, "id")));
	return write_files(test, PARENT);
}

/* The child must begin with its parent's files, and then has its own. */
static int fork_as(struct test *test, enum role child, const char *ram)
{
	struct outcome *outcome = next_outcome(test);
	struct vmfork_fork_options options = { sizeof(options), .ram = ram };

	int status = vmfork_fork(test->store, test->ids[child - 1], &options, &outcome->result,
				 &outcome->error);
	if (status < 0)
		return status;
	test->ids[child] = allocated(strdup(vmfork_result_item(outcome->result, "children", 0)));
	test->seeds[child] = test->seeds[child - 1];
	return verify(test, child) ?: write_files(test, child);
}

static int fork_own(struct test *test)
{
	return fork_as(test, CHILD, "own");
}

static int fork_borrowed(struct test *test)
{
	return fork_as(test, GRANDCHILD, "borrowed");
}

/* Reading its files wakes it. */
static int hibernate(struct test *test)
{
	return vmfork_hibernate(test->store, test->ids[GRANDCHILD], NULL,
				&next_outcome(test)->error)
		       ?: verify(test, GRANDCHILD);
}

static int verify_apart(struct test *test)
{
	return verify(test, PARENT) ?: verify(test, CHILD);
}

static bool conclude(struct test *test, json_t *checks, const char *name, int status,
		     uint64_t began)
{
	auto_free char *detail =
		status == 0 ? format_text("%ju ms", (uintmax_t)((now_ns() - began) / NS_PER_MS))
		: test->mismatch
			? format_text("the guest's %s is not what was written", test->mismatch)
			: format_text("%s", vmfork_error_message(test->outcome.error));

	json_array_append_new(checks, doctor_check(name, status == 0, detail));
	return status == 0 && !signals_interruption();
}

static void describe_host(json_t *checks)
{
	struct utsname system;
	auto_free char *line = NULL;
	const char *cpu = "an unknown CPU";
	FILE *file = fopen("/proc/cpuinfo", "re");

	for (size_t size = 0; file && getline(&line, &size, file) > 0;) {
		if (starts_with(line, "model name") && strstr(line, ": ")) {
			line[strcspn(line, "\n")] = '\0';
			cpu = strstr(line, ": ") + 2;
			break;
		}
	}
	if (file)
		(void)fclose(file);
	uname(&system);
	auto_free char *detail =
		format_text("vmfork %s; Linux %s %s; %ld of %s", vmfork_version(), system.release,
			    system.version, sysconf(_SC_NPROCESSORS_ONLN), cpu);
	json_array_append_new(checks, doctor_check("host", true, detail));
}

bool selftest_run(struct vmfork_store *store, json_t *checks)
{
	static const struct {
		const char *name;
		int (*run)(struct test *test);
	} steps[] = {
		{ "fork-own", fork_own },
		{ "fork-borrowed", fork_borrowed },
		{ "hibernate", hibernate },
		{ "apart", verify_apart },
	};
	auto_free struct test *test = allocated(calloc(1, sizeof(*test)));
	auto_free char *root = format_text("%s/vmctl-selftest-XXXXXX", getenv("TMPDIR") ?: "/tmp");

	describe_host(checks);
	if (!mkdtemp(root)) {
		auto_free char *detail = format_text("cannot make %s: %s", root, strerror(errno));
		json_array_append_new(checks, doctor_check("boot", false, detail));
		return false;
	}

	test->store = store;
	uint64_t began = now_ns();
	bool ok = conclude(test, checks, "boot", boot(test, root), began);
	rmdir(root);
	for (size_t i = 0; ok && i < ARRAY_SIZE(steps); i++) {
		began = now_ns();
		ok = conclude(test, checks, steps[i].name, steps[i].run(test), began);
	}

	for (enum role role = PARENT; role < ROLES && test->ids[role]; role++) {
		client_call_vm("vm.remove", test->ids[role], json_pack("{sb}", "force", true),
			       next_outcome(test));
		free(test->ids[role]);
	}
	outcome_free(&test->outcome);
	return ok;
}
