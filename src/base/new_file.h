/*
 * A file that gets its name only when it is complete. Until then it has no name at all, so even
 * SIGKILL leaves nothing behind. On a file system without O_TMPFILE it has a hidden temporary name.
 * Functions that fail return -1 with errno set.
 */
#pragma once

struct new_file {
	int dir;	    /* Borrowed. */
	char temporary[32]; /* The name in `dir` to remove on failure, or empty. */
};

/* Returns a descriptor for writing, which is the caller's. The file has mode 0600. */
int new_file_open(struct new_file *file, int dir);

/* Makes a symbolic link instead, under a temporary name. */
int new_file_symlink(struct new_file *file, int dir, const char *target);

/* Names the file, replacing any other of that name in one step. `fd` is unused for a link. */
int new_file_commit(struct new_file *file, int fd, const char *name);

/* Removes the temporary name, if there still is one. Leaves errno alone. */
void new_file_discard(struct new_file *file);
#define auto_new_file __attribute__((cleanup(new_file_discard)))
