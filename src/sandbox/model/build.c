#include "sandbox/model/build.h"

#include <poll.h>

#include "sandbox/dockerfile/dockerfile.h"
#include "sandbox/model/interpreter.h"
#include "sandbox/model/trees.h"
#include "sandbox/util/channel.h"

#define READY_TIMEOUT_NS (300 * NS_PER_S)
#define MIN_READY_GAP_MS 50

struct build {
	const json_t *spec;
	const char *vm;
	json_t *process; /* The "env", "workdir" and "user" so far. */
	uint64_t deadline;
};

/* The parameters of vm.exec. */
static json_t *describe(const struct build *build, const json_t *process, const json_t *command)
{
	json_t *params = json_pack("{ss sO so}", "vm", build->vm, "command", command, "env",
				   variables_to_list(json_object_get(process, "env")));
	json_pick(params, process, "workdir", "user");
	return params;
}

static int make_directory(const struct build *build, const char *path, json_t *user,
			  struct error *err)
{
	json_t *params = json_pack("{ss ss+ sb sO*}", "vm", build->vm, "path", path, "/", "parents",
				   true, "user", user);
	return backend_do("vm.put", params, err);
}

/* `step` may have a "user" and a "mode". */
static int write_file(const struct build *build, const char *path, const json_t *entry,
		      const json_t *step, struct error *err)
{
	uint64_t usual_mode = json_flag(entry, "executable") ? 0755 : 0;
	struct vmfork_file_options options = { sizeof(options), VMFORK_FILE_WRITE,
					       .mode = (uint64_t)json_count(step, "mode")
							       ?: usual_mode,
					       .user = json_text_or_null(step, "user") };
	auto_bytes struct bytes content = { 0 };
	struct vmfork_error *error = NULL;
	struct vmfork_file *file;

	if (now_ns() >= build->deadline)
		return error_set(err, ETIME, "the time is up");
	if (bytes_decode(&content, entry, "content", err) < 0 ||
	    backend_open_file(build->vm, path, &options, &file, err) < 0)
		return error_result(err);

	int status = vmfork_file_write(file, content.data, content.size, &error);
	if (status == 0)
		status = vmfork_file_commit(file, &error);
	vmfork_file_close(file);
	return backend_check_guest(status, &error, err);
}

static int take_step(const struct build *build, const json_t *step, struct error *err)
{
	const json_t *command = json_object_get(step, "command");
	const json_t *entry = json_object_get(step, "file");
	const char *path = json_text(step, "path"), *inside = json_text(step, "inside");

	if (command)
		return channel_run(describe(build, step, command), build->deadline, err);
	if (!entry)
		return make_directory(build, path, json_object_get(step, "user"), err);
	int result = write_file(build, path, entry, step, err);
	return result == -EISDIR && inside[0] ? write_file(build, inside, entry, step, err)
					      : result;
}

static int run_dockerfile(struct build *build, const json_t *vm, struct error *err)
{
	auto_json json_t *steps =
		dockerfile_plan(build->spec, json_object_get(vm, "env"), build->process, err);
	const json_t *step;
	size_t i;

	json_array_foreach (steps, i, step)
		if (take_step(build, step, err) < 0)
			return error_wrap(err, "Dockerfile, line %lld", json_count(step, "line"));
	return steps ? 0 : error_result(err);
}

static int apply_settings(struct build *build, struct error *err)
{
	json_object_update(json_object_get(build->process, "env"),
			   json_object_get(build->spec, "env"));
	json_pick(build->process, build->spec, "user");
	if (!json_object_get(build->spec, "workdir"))
		return 0;

	auto_free char *path = path_resolve(json_text(build->process, "workdir"),
					    json_text(build->spec, "workdir"));
	json_object_set_new(build->process, "workdir", json_string(path));
	return make_directory(build, path, NULL, err) < 0 ? error_wrap(err, "workdir") : 0;
}

static int add_file(const struct build *build, const json_t *entry, struct error *err)
{
	const char *workdir = json_text(build->process, "workdir");
	auto_free char *path = path_resolve(workdir, json_text(entry, "path"));
	return write_file(build, path, entry, NULL, err);
}

static int run_setup(const struct build *build, const json_t *command, struct error *err)
{
	json_t *params = describe(build, build->process, command);
	json_object_set_new(params, "user", json_string("0"));
	return channel_run(params, build->deadline, err);
}

static int start_session(const struct build *build, const json_t *session, struct error *err)
{
	auto_channel struct channel channel = NEW_CHANNEL;
	json_t *params = describe(build, build->process, json_object_get(session, "command"));
	json_object_update_new(
		params, json_pack("{ss sb}", "session", json_text(session, "name"), "stdin", true));

	bytes_format(&channel.input, "%s", json_text(session, "stdin"));
	channel.after_input = INPUT_DETACHES;
	channel.deadline = build->deadline;
	if (channel_open(&channel, &(struct call){ "vm.exec", params }, err) < 0 ||
	    channel_succeed(&channel, err) < 0)
		return error_result(err);
	if (vmfork_stream_exit_status(channel.stream) == 0)
		return error_set(err, ENOEXEC, "it ended, rather than wait for input");
	return 0;
}

static int unpack(const struct build *build, const json_t *archive, struct error *err)
{
	return tree_unpack((struct helper_call){ build->vm, "0" }, json_text(archive, "path"),
			   (int)json_count(archive, "fd"), err);
}

static int start_python(const struct build *build, struct error *err)
{
	const json_t *python = json_object_get(build->spec, "python");
	if (!python)
		return 0;
	auto_json json_t *command =
		interpreter_command(json_text(python, "program"), json_text(python, "preamble"));
	return channel_run(describe(build, build->process, command), build->deadline, err) < 0
		       ? error_wrap(err, "python")
		       : 0;
}

static int for_each(const struct build *build, const char *field,
		    int (*take)(const struct build *build, const json_t *item, struct error *err),
		    struct error *err)
{
	const json_t *items = json_object_get(build->spec, field);
	for (size_t i = 0; i < json_array_size(items); i++)
		if (take(build, json_array_get(items, i), err) < 0)
			return error_wrap(err, "%s[%zu]", field, i);
	return 0;
}

static int start_server(const struct build *build, struct error *err)
{
	const json_t *command = json_object_get(build->spec, "start");
	if (!command)
		return 0;
	json_t *params = describe(build, build->process, command);
	json_object_set(params, "detach", json_true());
	return backend_do("vm.exec", params, err) < 0 ? error_wrap(err, "start") : 0;
}

/* The check has the guest for at most half of the time. */
static int await_ready(const struct build *build, struct error *err)
{
	const json_t *command = json_object_get(build->spec, "ready");
	uint64_t deadline = MIN(build->deadline, now_ns() + READY_TIMEOUT_NS);
	struct error last = { 0 };

	for (uint64_t began = now_ns(); command; began = now_ns()) {
		if (channel_run(describe(build, build->process, command), deadline, err) == 0)
			break;
		uint64_t gap_ms = MAX((now_ns() - began) / NS_PER_MS, MIN_READY_GAP_MS);
		if (err->code == ENOEXEC)
			last = *err;
		if (now_ns() + gap_ms * NS_PER_MS >= deadline && last.code)
			return error_set(err, ENOEXEC, "ready did not succeed in time: %.3000s",
					 last.message);
		if (err->code != ENOEXEC)
			return error_wrap(err, "ready");
		poll(NULL, 0, (int)gap_ms);
	}
	return 0;
}

static int prepare(struct build *build, const json_t *vm, struct error *err)
{
	if (for_each(build, "archives", unpack, err) < 0 ||
	    (json_object_get(build->spec, "dockerfile") && run_dockerfile(build, vm, err) < 0) ||
	    apply_settings(build, err) < 0 || for_each(build, "files", add_file, err) < 0 ||
	    for_each(build, "setup", run_setup, err) < 0 || start_server(build, err) < 0 ||
	    start_python(build, err) < 0 || for_each(build, "sessions", start_session, err) < 0 ||
	    await_ready(build, err) < 0) {
		/* The specification is at fault, whatever the guest called it. */
		if (!backend_is_restarting(err) && err->code != EINVAL)
			err->code = ENOEXEC;
		return error_result(err);
	}
	return 0;
}

/* Frozen in place first, RAM stays in the page cache, where a reflink of it would not be. */
static int save(const char *vm, const char *name, struct error *err)
{
	if (backend_do("vm.update", json_pack("{ss ss}", "vm", vm, "ram", "borrowed"), err) < 0)
		return error_result(err);
	return backend_do("vm.snapshot", json_pack("{ss ss}", "vm", vm, "name", name), err);
}

static json_t *boot(const json_t *spec, const json_t *source, const char *name, struct error *err)
{
	json_t *params = json_copy((json_t *)source);
	json_object_set_new(params, "name", json_string(name));
	if (!json_object_get(source, "from"))
		json_pick(params, spec, "cpus", "memory", "disk_size", "network");
	if (json_array_size(settings.allow) > 0 && !json_text_is(spec, "network", "none") &&
	    !json_object_get(source, "from"))
		json_object_set(params, "allow", settings.allow);

	json_t *vm = backend_ask("vm.run", params, err);
	if (!vm && (err->code == EHOSTDOWN || err->code == EIO || err->code == EBADMSG))
		err->code = ENOEXEC;
	return vm;
}

json_t *build_snapshot(const json_t *spec, const json_t *source, const char *name,
		       struct error *err)
{
	auto_json json_t *vm = boot(spec, source, name, err);
	if (!vm)
		return NULL;

	auto_json json_t *process =
		json_pack("{s{} ss* ss*}", "env", "workdir", json_text_or_null(vm, "workdir"),
			  "user", json_text_or_null(vm, "user"));
	struct build build = { spec, json_text(vm, "id"), process,
			       now_ns() + (uint64_t)json_count(spec, "timeout_ms") * NS_PER_MS };
	bool failed = prepare(&build, vm, err) < 0 || save(build.vm, name, err) < 0;
	backend_remove(build.vm);
	json_pick(process, vm, "cpus", "memory", "network");
	return failed ? NULL : take_ptr(process);
}
