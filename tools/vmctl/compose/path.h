/* Paths as Compose files write them. */
#pragma once

/* Allocates an absolute path. A relative `path` starts at `directory`, and "~" is $HOME. */
char *path_resolve(const char *directory, const char *path);
