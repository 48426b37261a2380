/*
 * Records the files and directories that a copy creates, so that an interrupted copy can remove
 * just those, and nothing that was there before or that another process has added meanwhile.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum undo_step {
	UNDO_NEW_LEAF = 1, /* A file or a link. */
	UNDO_ENTER_NEW,
	UNDO_ENTER_EXISTING,
	UNDO_LEAVE, /* Its name is empty. */
};

/* Start it zeroed. */
struct undo_log {
	char *steps; /* Each is a byte of enum undo_step, a name and a NUL. */
	size_t size, capacity;
	bool is_full; /* Memory has run out, and later steps are not recorded. */
};

void undo_log_add(struct undo_log *log, enum undo_step step, const char *name);

/* Removes what it can. `dir` is the directory in which the first step was taken. */
void undo_log_apply(const struct undo_log *log, int dir);
