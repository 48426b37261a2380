/* vmctl doctor */
#include <fcntl.h>
#include <string.h>

#include "arch/host.h"
#include "base/util.h"
#include "client.h"
#include "command.h"
#include "doctor_check.h"
#include "selftest.h"
#include "table.h"
#include "terminal.h"

static bool selftest;

static json_t *check_kvm(void)
{
	auto_fd int kvm = open("/dev/kvm", O_RDWR | O_CLOEXEC);
	if (kvm >= 0)
		return doctor_check("kvm", true, "/dev/kvm can be opened");
	const char *cure = errno == EACCES ? "join the group that owns it" : HOW_TO_GET_KVM;
	auto_free char *detail = format_text("/dev/kvm: %s: %s", strerror(errno), cure);
	return doctor_check("kvm", false, detail);
}

/* What can be said when the daemon, which knows the rest, does not answer. */
static json_t *diagnose_alone(const struct vmfork_store *store, const struct vmfork_error *error)
{
	return allocated(json_pack(
		"{so sn so sb s[oo]}", "socket", json_printable(vmfork_store_socket(store)),
		"daemon_pid", "store", json_printable(vmfork_store_dir(store)), "ok", false,
		"checks", doctor_check("daemon", false, vmfork_error_message(error)), check_kvm()));
}

static void print_checks(const json_t *diagnosis)
{
	struct table table = table_new((const char *[]){ "CHECK", "STATUS", "DETAIL", NULL });
	const json_t *checks = json_object_get(diagnosis, "checks");
	size_t i;
	json_t *item;
	json_array_foreach (checks, i, item) {
		table_add(&table, json_text(item, "name"));
		table_add(&table, json_text(item, "status"));
		table_add(&table, json_text(item, "detail"));
	}
	table_finish(&table);
}

static int doctor(char **operands)
{
	(void)operands;
	struct vmfork_store *store = client_open(VMFORK_OPEN_START_DAEMON);
	if (!store)
		return FAILED;

	auto_outcome struct outcome outcome = { 0 };
	int status = vmfork_call(store, "host.doctor", NULL, &outcome.result, &outcome.error);
	auto_json json_t *diagnosis =
		status < 0 ? diagnose_alone(store, outcome.error) : outcome_json(&outcome);
	if (selftest && status == 0) {
		if (signals_catch() < 0)
			return FAILED;
		if (!selftest_run(store, json_object_get(diagnosis, "checks")))
			json_object_set(diagnosis, "ok", json_false());
		signals_die_if_interrupted();
	}
	if (globals.json)
		print_json(diagnosis);
	else
		print_checks(diagnosis);
	return json_is_true(json_object_get(diagnosis, "ok")) ? 0 : EXIT_FAILURE;
}

static const struct option options[] = {
	{ "selftest", 0, NULL, "Also boot, fork, hibernate and verify a small guest",
	  .flag = &selftest },
	{ 0 },
};

const struct command command_doctor = {
	.name = "doctor",
	.summary = "Check that this host and store can run and fork VMs",
	.options = options,
	.run = doctor,
};
