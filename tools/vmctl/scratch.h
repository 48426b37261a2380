/* Temporary directories, and the other programs that work in them. */
#pragma once

#include <sys/types.h>

/* Makes vmctl-PURPOSE-* in $TMPDIR or /var/tmp. Returns its path; or NULL, reported. */
char *scratch_create(const char *purpose);
void scratch_remove(char **path);
#define auto_scratch __attribute__((cleanup(scratch_remove)))

/* Returns the child's wait status. A caught interruption reaches the child as one SIGTERM. */
int await_child(pid_t pid);
/* Starts a program with `output` as its standard output, and awaits it. Returns 0 or FAILED. */
int run_program(const char *const *argv, int output);
