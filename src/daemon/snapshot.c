#include "daemon/snapshot.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "daemon/capture.h"
#include "snapshot/state.h"
#include "store/file_copy.h"

#define SNAPSHOT_VERSION 1
#define FILE_DESCRIPTION "snapshot.json"
#define FILE_STATE "state"

/* Of the description but for this field, in a form that white space does not affect. */
static json_t *checksum(json_t *record)
{
	auto_json json_t *rest = json_copy(record);
	json_object_del(rest, "checksum");
	auto_free char *text = json_dumps(rest, JSON_COMPACT | JSON_SORT_KEYS);
	return text ? json_sprintf("%016jx", (uintmax_t)XXH3_64bits(text, strlen(text))) : NULL;
}

/*
 * Hashing gigabytes would undo both the quick snapshot and the lazy restore. Instead a file is
 * given a time in the past, which any write replaces, in whole seconds so that archives keep it.
 */
static int seal(int dir, const char *name, time_t sealed, json_t *sizes, struct error *err)
{
	const struct timespec times[] = { { .tv_sec = sealed }, { .tv_sec = sealed } };
	struct stat status;

	auto_fd int fd = openat(dir, name, O_RDONLY | O_CLOEXEC);
	if (fd < 0 || futimens(fd, times) < 0 || fchmod(fd, 0400) < 0 || fsync(fd) < 0 ||
	    fstat(fd, &status) < 0)
		return error_errno(err, "syncing its %s", name);
	json_object_set_new(sizes, name, json_integer(status.st_size));
	return 0;
}

int snapshot_commit(struct staging *staging, const char *name, struct vm *vm, int state,
		    const char *key, struct error *err)
{
	const struct store *store = staging->store;
	uint64_t created_ns = clock_ns(CLOCK_REALTIME);
	time_t sealed = (time_t)(created_ns / NS_PER_S) - 2;
	auto_json json_t *sizes = json_object();

	auto_fd int state_file = file_duplicate(state, staging->dir, FILE_STATE, err);
	if (state_file < 0 || seal(staging->dir, FILE_STATE, sealed, sizes, err) < 0)
		return error_result(err);
	struct spec_files files = spec_files(&vm->spec);
	for (const char *const *file = files.names; *file; file++)
		if (seal(staging->dir, *file, sealed, sizes, err) < 0)
			return error_result(err);

	pthread_mutex_lock(&vm->daemon->lock);
	json_t *working_set = working_set_to_json(&vm->working_set);
	pthread_mutex_unlock(&vm->daemon->lock);

	auto_json json_t *record =
		json_pack("{si sI ss ss ss* sO so sI sO}", "version", SNAPSHOT_VERSION,
			  "created_ns", (json_int_t)created_ns, "vm", vm->id, "vm_name", vm->name,
			  "key", key, "spec", vm->spec.json, "working_set", working_set, "sealed",
			  (json_int_t)sealed, "sizes", sizes);
	json_object_set_new(record, "checksum", checksum(record));

	if (json_write_file(staging->dir, FILE_DESCRIPTION, record, true, err) < 0 ||
	    staging_commit(staging, store->snapshots, name, err) < 0)
		return error_result(err);
	return fsync(store->snapshots) < 0 ? error_errno(err, "syncing the store") : 0;
}

void snapshot_close(struct snapshot *snapshot)
{
	close_fd(&snapshot->dir);
	json_decref(take_ptr(snapshot->record));
	spec_free(&snapshot->spec);
}

static int blame(const struct snapshot *snapshot, struct error *err)
{
	return error_wrap(err, err->code == EBADMSG ? "snapshot %s is damaged" : "snapshot %s",
			  snapshot->name);
}

static int read_description(struct snapshot *snapshot, struct error *err)
{
	json_t *record = snapshot->record = json_read_file(snapshot->dir, FILE_DESCRIPTION, err);
	if (!record)
		return error_result(err);

	auto_json json_t *expected = checksum(record);
	if (!json_equal(expected, json_object_get(record, "checksum")))
		return error_set(err, EBADMSG, "its " FILE_DESCRIPTION " fails its checksum");

	json_int_t version = json_integer_value(json_object_get(record, "version"));
	if (version != SNAPSHOT_VERSION)
		return error_set(
			err, ENOTSUP,
			"it has format %lld, and this vmfork reads format %d; upgrade vmfork",
			version, SNAPSHOT_VERSION);
	return spec_parse(&snapshot->spec, json_object_get(record, "spec"), err);
}

int snapshot_open(struct snapshot *snapshot, const struct store *store, const char *name,
		  struct error *err)
{
	*snapshot = NO_SNAPSHOT;
	(void)snprintf(snapshot->name, sizeof(snapshot->name), "%s", name);

	snapshot->dir = openat(store->snapshots, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (snapshot->dir < 0 && errno == ENOENT)
		return error_set(err, ENOENT, "no such snapshot: %s; `vmctl snapshots` lists them",
				 name);
	if (snapshot->dir < 0)
		return error_errno(err, "snapshot %s", name);
	return read_description(snapshot, err) < 0 ? blame(snapshot, err) : 0;
}

static int check_seal(const struct snapshot *snapshot, const char *name, struct error *err)
{
	json_int_t sealed = json_integer_value(json_object_get(snapshot->record, "sealed"));
	json_int_t size = json_integer_value(
		json_object_get(json_object_get(snapshot->record, "sizes"), name));
	struct stat status;

	if (fstatat(snapshot->dir, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
	    !S_ISREG(status.st_mode))
		return error_set(err, EBADMSG, "its %s file is missing", name);
	if (status.st_size != size)
		return error_set(err, EBADMSG, "its %s file has %jd bytes instead of %lld", name,
				 (intmax_t)status.st_size, size);
	if (status.st_mtime != sealed)
		return error_set(err, EBADMSG,
				 "its %s file has been altered; if it was only copied without its "
				 "times, run `touch -d @%lld` on the snapshot's files",
				 name, sealed);
	return 0;
}

/* Returns the state file. It is read here as well as in the VMM, so as to fail before any copying.
 */
static int check_files(const struct snapshot *snapshot, struct error *err)
{
	struct spec_files files = spec_files(&snapshot->spec);
	for (const char *const *file = files.names; *file; file++)
		if (check_seal(snapshot, *file, err) < 0)
			return error_result(err);
	if (check_seal(snapshot, FILE_STATE, err) < 0)
		return error_result(err);

	auto_state struct state state = { 0 };
	auto_fd int fd = openat(snapshot->dir, FILE_STATE, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return error_errno(err, "opening its state file");
	if (state_read(&state, fd, err) < 0)
		return error_result(err);
	return take_fd(&fd);
}

int snapshot_restore(const struct snapshot *snapshot, struct launch *launch, struct error *err)
{
	auto_fd int state = check_files(snapshot, err);
	if (state < 0 || capture_copy_files(&snapshot->spec, snapshot->dir, launch->dir, err) < 0 ||
	    launch_spawn(launch, err) < 0)
		return blame(snapshot, err);

	struct working_set set =
		working_set_from_json(json_object_get(snapshot->record, "working_set"));
	auto_fd int ram = openat(launch->dir, FILE_RAM, O_RDONLY | O_CLOEXEC);
	working_set_prefetch(&set, ram, snapshot->spec.memory);

	return launch_restore(launch, state, err) < 0 ? blame(snapshot, err) : 0;
}

json_t *snapshot_describe(const struct snapshot *snapshot)
{
	json_t *record = snapshot->record;
	json_int_t created_ns = json_integer_value(json_object_get(record, "created_ns"));

	return json_pack("{ss so sO? sO? si sI sI sn}", "name", snapshot->name, "created",
			 json_timestamp((uint64_t)created_ns), "vm", json_object_get(record, "vm"),
			 "vm_name", json_object_get(record, "vm_name"), "cpus",
			 (int)snapshot->spec.cpus, "memory", (json_int_t)snapshot->spec.memory,
			 "disk_size", (json_int_t)snapshot->spec.disk_size, "error");
}
