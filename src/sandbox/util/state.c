#include "sandbox/util/state.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/architecture.h"
#include "base/file_replace.h"
#include "sandbox/util/bytes.h"

#define STATE_VERSION 1
#define FILE_IDENTITY "service.json"
#define NAME_PREFIX "sandbox-"
#define INSTANCE_LENGTH 8
#define SECRET_LENGTH 64

static int root = -1;
static json_t *identity;

static int make_identity(struct error *err)
{
	char instance[INSTANCE_LENGTH + 1], secret[SECRET_LENGTH + 1];
	random_hex(instance, sizeof(instance));
	random_hex(secret, sizeof(secret));

	auto_json json_t *made =
		json_pack("{si ss ss ss}", "version", STATE_VERSION, "architecture", ARCHITECTURE,
			  "instance", instance, "secret", secret);
	return json_write_file(root, FILE_IDENTITY, made, true, err);
}

static int read_identity(struct error *err)
{
	if (faccessat(root, FILE_IDENTITY, F_OK, 0) < 0 && make_identity(err) < 0)
		return error_result(err);
	if (!(identity = json_read_file(root, FILE_IDENTITY, err)))
		return error_result(err);

	if (json_count(identity, "version") != STATE_VERSION)
		return error_set(
			err, ENOTSUP,
			"it has format %lld, and this vmfork reads format %d; upgrade vmfork",
			json_count(identity, "version"), STATE_VERSION);
	if (strlen(json_text(identity, "instance")) != INSTANCE_LENGTH ||
	    strlen(state_secret()) != SECRET_LENGTH)
		return error_set(err, EBADMSG, "its " FILE_IDENTITY " is damaged");
	return architecture_check(json_text(identity, "architecture"), err);
}

static int open_directory(int parent, const char *name)
{
	if (mkdirat(parent, name, 0700) < 0 && errno != EEXIST)
		return -1;
	return openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

int state_open(const char *path, struct error *err)
{
	if ((root = open_directory(AT_FDCWD, path)) < 0)
		return error_set(err, errno,
				 "cannot keep state in %s: %m; name another with --state", path);
	if (flock(root, LOCK_EX | LOCK_NB) < 0)
		return error_set(
			err, EBUSY,
			"another vmfork-sandboxd uses %s: stop it, or give another --state", path);
	return read_identity(err) < 0 ? error_wrap(err, "%s", path) : 0;
}

const char *state_secret(void)
{
	return json_text(identity, "secret");
}

struct own_name state_make_name(void)
{
	struct own_name name;
	int length = sprintf(name.text, NAME_PREFIX "%.*s-", INSTANCE_LENGTH,
			     json_text(identity, "instance"));
	random_hex(name.text + length, sizeof(name.text) - (size_t)length);
	return name;
}

bool state_parse_name(const char *name, struct own_name *own)
{
	size_t length = sizeof(own->text) - 1;
	if (strlen(name) < length || !starts_with(name, NAME_PREFIX) ||
	    !starts_with(name + strlen(NAME_PREFIX), json_text(identity, "instance")))
		return false;

	*(char *)mempcpy(own->text, name, length) = '\0';
	const char *rest = name + length;
	return !rest[0] || (rest[0] == '-' && rest[1] && !rest[1 + strspn(rest + 1, "0123456789")]);
}

/*
 * A power cut can leave a record empty if it was not durable. Any other damage stops the service,
 * which would otherwise take the record's VM or snapshot for a stray.
 */
static int load_file(int dir, const char *file, json_t *files, struct error *err)
{
	struct stat status;
	const char *suffix = strrchr(file, '.');
	if (file[0] == '.' || !suffix)
		return 0;
	if (strcmp(suffix, FILE_REPLACE_SUFFIX) == 0 ||
	    (fstatat(dir, file, &status, 0) == 0 && status.st_size == 0)) {
		(void)unlinkat(dir, file, 0);
		return 0;
	}
	if (strcmp(suffix, ".json") != 0)
		return 0;

	json_t *json = json_read_file(dir, file, err);
	return json ? json_object_setn_new_nocheck(files, file, (size_t)(suffix - file), json)
		    : error_result(err);
}

json_t *state_load(const char *folder, int *dir, struct error *err)
{
	auto_json json_t *files = json_object();
	*dir = open_directory(root, folder);
	auto_dir DIR *entries = *dir < 0 ? NULL : opendir(fd_path(*dir, NULL).text);
	if (!entries || fsync(root) < 0)
		return error_null(err, errno, "opening %s/%s: %m", settings.state, folder);

	for (const struct dirent *entry; (entry = readdir(entries));)
		if (load_file(*dir, entry->d_name, files, err) < 0)
			return error_wrap_null(err, "repair or remove a file of %s/%s",
					       settings.state, folder);
	return take_ptr(files);
}

int state_write(int dir, const char *key, const json_t *json, bool durable, struct error *err)
{
	auto_free char *file = text_format("%s.json", key);
	return json_write_file(dir, file, json, durable, err);
}

int state_remove(int dir, const char *key, bool durable, struct error *err)
{
	auto_free char *file = text_format("%s.json", key);
	if ((unlinkat(dir, file, 0) < 0 && errno != ENOENT) || (durable && fsync(dir) < 0))
		return error_errno(err, "removing %s", file);
	return 0;
}

int state_spool(struct error *err)
{
	int fd = openat(root, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	return fd < 0 ? error_errno(err, "making a file in the service's state") : fd;
}
