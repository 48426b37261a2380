#include "wire/file_tree_undo.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/util.h"

/* Enough for millions of files. The sender may be hostile. */
#define MAX_LOG_SIZE (64 * MIB)

void undo_log_add(struct undo_log *log, enum undo_step step, const char *name)
{
	size_t end = log->size + 1 + strlen(name) + 1;
	if (!log->is_full && end > log->capacity) {
		char *grown = end > MAX_LOG_SIZE ? NULL : realloc(log->steps, 2 * end);
		log->is_full = !grown;
		if (grown) {
			log->steps = grown;
			log->capacity = 2 * end;
		}
	}
	if (log->is_full)
		return;
	log->steps[log->size] = (char)step;
	stpcpy(log->steps + log->size + 1, name);
	log->size = end;
}

/* Undoes the steps from `offset` until `dir` is left, and returns the offset after those. */
static size_t undo_directory(const struct undo_log *log, size_t offset, int dir)
{
	while (offset < log->size) {
		enum undo_step step = (unsigned char)log->steps[offset];
		const char *name = log->steps + offset + 1;
		offset += 1 + strlen(name) + 1;

		if (step == UNDO_LEAVE)
			break;
		if (step == UNDO_NEW_LEAF) {
			(void)unlinkat(dir, name, 0);
			continue;
		}
		/* A directory that was finished may have been made read-only. */
		if (step == UNDO_ENTER_NEW)
			(void)!fchmodat(dir, name, S_IRWXU, AT_SYMLINK_NOFOLLOW);
		auto_fd int inner =
			openat(dir, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
		offset = undo_directory(log, offset, inner);
		if (step == UNDO_ENTER_NEW)
			(void)unlinkat(dir, name, AT_REMOVEDIR);
	}
	return offset;
}

void undo_log_apply(const struct undo_log *log, int dir)
{
	undo_directory(log, 0, dir);
}
