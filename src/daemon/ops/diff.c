/*
 * Compares the files of guests, as their agents list them. A fork keeps no copy of its disk, so
 * what has changed since is told by the files' times, and what has gone by the VM that it came
 * from.
 */
#include <sys/stat.h>

#include "daemon/ops/hibernate.h"
#include "daemon/ops/lifecycle.h"
#include "daemon/ops/ops.h"
#include "daemon/ops/scratch.h"
#include "daemon/ops/snapshot.h"
#include "service/allocated.h"

#define MAX_LISTING (256 * MIB)

struct file {
	struct agent_file is;
	const char *path;
	char change; /* A, C, D or 0. */
};

struct listing {
	struct records records;
	struct agent_fork_times forked;
	struct file *files; /* Each directory is followed by what is in it. */
	size_t count;
};

static void listing_free(struct listing *listing)
{
	free(listing->records.bytes);
	free(listing->files);
}

#define auto_listing __attribute__((cleanup(listing_free)))

static int compare_paths(const char *a, const char *b)
{
	while (*a && *a == *b)
		a++, b++;
	return (*a == '/' ? 1
		: *a	  ? (uint8_t)*a + 1
			  : 0) -
	       (*b == '/' ? 1
		: *b	  ? (uint8_t)*b + 1
			  : 0);
}

static int compare_files(const void *a, const void *b)
{
	return compare_paths(((const struct file *)a)->path, ((const struct file *)b)->path);
}

static int read_listing(struct listing *listing, int vmm, struct error *err)
{
	struct file file = { 0 };
	size_t room = 0;

	if (agent_list(vmm, AGENT_LIST_FILES, &listing->forked, sizeof(listing->forked),
		       &listing->records, MAX_LISTING, err) < 0)
		return error_result(err);
	while ((file.path = records_next(&listing->records, &file.is, sizeof(file.is)))) {
		if (listing->count == room)
			listing->files = allocated(
				reallocarray(listing->files, room = 2 * room + 1024, sizeof(file)));
		if (file.path[0] == '/')
			listing->files[listing->count++] = file;
	}
	if (listing->count)
		qsort(listing->files, listing->count, sizeof(file), compare_files);
	return 0;
}

/* A VM that was hibernated goes back to that. */
static int list(struct listing *listing, struct vm *found, struct error *err)
{
	auto_acquired struct vm *vm = lifecycle_acquire(found, err);
	auto_scratch struct launch scratch = NO_LAUNCH;
	auto_fd int vmm = -1;
	enum vm_state was = vm ? vm->state : VM_REMOVED;

	/* One guest's many files do not count against the other. */
	operation_restart_deadline();
	if (!vm || op_reach_files(vm, &scratch, &vmm, err) < 0 ||
	    read_listing(listing, vmm, err) < 0)
		return error_wrap(err, "cannot list the files of %s", found->name);
	close_fd(&vmm);
	if (was == VM_HIBERNATED_PAUSED && lifecycle_pause(vm, err) < 0)
		return error_result(err);
	return vm_state_is_hibernated(was) ? hibernate(vm, NULL, err) : 0;
}

/* The directory that `path` is in, or NULL for the root. */
static struct file *find_directory(const struct listing *listing, const char *path)
{
	auto_free char *parent = allocated(strndup(path, (size_t)(strrchr(path, '/') - path)));
	return listing->count ? bsearch(&(struct file){ .path = parent }, listing->files,
					listing->count, sizeof(struct file), compare_files)
			      : NULL;
}

static bool differs(const struct agent_file *a, const struct agent_file *b)
{
	return a->mode != b->mode || a->uid != b->uid || a->gid != b->gid ||
	       (!S_ISDIR(a->mode) && (a->size != b->size || a->mtime_ns != b->mtime_ns));
}

struct comparison {
	struct listing ours, theirs;
	bool is_since_fork, has_theirs;
};

/* Whether the other VM's file was there at the fork. A shared folder has no times of birth. */
static bool was_there(const struct comparison *all, const struct file *theirs)
{
	return (theirs->is.birth_ns ?: theirs->is.ctime_ns) <= all->ours.forked.original_ns;
}

/* `theirs` is the file of the same path, or NULL. */
static char change_of(const struct comparison *all, const struct file *ours,
		      const struct file *theirs)
{
	if (!all->is_since_fork)
		return !theirs ? 'A' : differs(&ours->is, &theirs->is) ? 'C' : 0;

	/* What is in a directory that was moved keeps its times. */
	const struct file *directory = find_directory(&all->ours, ours->path);
	uint64_t since = all->ours.forked.own_ns;
	bool is_new = ours->is.birth_ns >= since;
	if (directory && directory->change == 'A')
		return 'A';
	if (ours->is.ctime_ns < since || (theirs && theirs->is.ctime_ns == ours->is.ctime_ns))
		return 0;
	if (!all->has_theirs)
		return is_new ? 'A' : 'C';
	return !theirs || (is_new && !was_there(all, theirs)) ? 'A' : 'C';
}

/* Only the top of a tree that has gone is named. */
static bool is_deleted(const struct comparison *all, const struct file *theirs)
{
	const struct file *directory = find_directory(&all->ours, theirs->path);
	if (strrchr(theirs->path, '/') != theirs->path &&
	    (!directory || !S_ISDIR(directory->is.mode)))
		return false;
	return !all->is_since_fork ||
	       (was_there(all, theirs) &&
		(!directory || directory->is.ctime_ns >= all->ours.forked.own_ns));
}

/* As Docker has it, the directories above a change have changed too. */
static void mark(const struct comparison *all, struct file *file, char change)
{
	file->change = change;
	while (change && (file = find_directory(&all->ours, file->path)) && !file->change)
		file->change = 'C';
}

static void add_change(json_t *changes, const struct file *file)
{
	if (file->change)
		json_array_append_new(changes, json_pack("{ss# so}", "kind", &file->change, 1,
							 "path", json_printable(file->path)));
}

/* Goes through both listings together: first to mark, and then with `changes` to report. */
static void merge(const struct comparison *all, json_t *changes)
{
	struct file *ours = all->ours.files, *theirs = all->theirs.files;

	for (size_t i = 0, j = 0; i < all->ours.count || j < all->theirs.count;) {
		int order = i == all->ours.count     ? 1
			    : j == all->theirs.count ? -1
						     : compare_files(&ours[i], &theirs[j]);
		if (changes)
			add_change(changes, order > 0 ? &theirs[j] : &ours[i]);
		else if (order > 0)
			mark(all, &theirs[j], is_deleted(all, &theirs[j]) ? 'D' : 0);
		else
			mark(all, &ours[i], change_of(all, &ours[i], order ? NULL : &theirs[j]));
		i += order <= 0;
		j += order >= 0;
	}
}

static struct vm *find_origin(const struct vm *vm, struct error *err)
{
	auto_snapshot struct snapshot snapshot = NO_SNAPSHOT;
	if (!vm->parent[0] && snapshot_open(&snapshot, vm->snapshot, err) < 0)
		return NULL;
	return registry_find(vm->parent[0] ? vm->parent : json_text(snapshot.record, "vm"), err);
}

int op_diff(struct vm *vm, struct vm *other, json_t *changes, struct error *err)
{
	if (!other && !vm->parent[0] && !vm->snapshot[0])
		return error_set(
			err, EINVAL,
			"%s is no fork and no restore, so name another VM to compare it with",
			vm->name);

	auto_listing struct listing ours = { 0 }, theirs = { 0 };
	if (list(&ours, vm, err) < 0 || (other && list(&theirs, other, err) < 0))
		return error_result(err);
	/* The clone of a stopped VM was told nothing. */
	if (ours.forked.own_ns < vm->created_ns)
		ours.forked = (struct agent_fork_times){ vm->created_ns, vm->created_ns };

	auto_vm struct vm *origin = other ? NULL : find_origin(vm, err);
	bool has_theirs = other || (origin && list(&theirs, origin, err) == 0);
	if (!has_theirs) {
		error_prefix(err,
			     "deleted files are not listed, as that needs the VM that %s came from",
			     vm->name);
		operation_warn(err->message);
	}
	struct comparison all = { ours, theirs, !other, has_theirs };
	merge(&all, NULL);
	merge(&all, changes);
	return operation_check(err);
}
