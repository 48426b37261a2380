/* The only way from a guest's path to a file of the folder, and the files that the guest has open.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

#include "wire/folder_protocol.h"

/* With an `entry`, that one file of the directory `top` is all that is shared, as ".". */
void places_init(int top, const char *entry);
const char *places_entry(void);

/* A name in a directory; or with an empty name, an open file. Never follow the name as a link. */
struct place {
	int fd;
	const char *name;
};

#define NO_PLACE ((struct place){ .fd = -1 })
void place_close(struct place *place);
#define auto_place __attribute__((cleanup(place_close)))

/* All that return an int give a negative errno on failure. */

/* The place points into `path`. `node` is for an empty path. */
int place_find(struct place *place, const char *path, uint64_t node);

/* Also checks the request's `inode`. */
int place_stat(struct place place, uint64_t inode, struct stat *status);

/* Unique among the folder and its copies, though they span file systems. */
uint64_t place_inode(const struct stat *status);

/* Returns a regular file's descriptor, which is not the caller's. With `anew`, it is not a kept
 * one. */
int handle_get(const struct folder_request *request, const char *path, bool writable, bool anew);
/* Takes `fd`, and returns it. */
int handle_keep(uint64_t node, int fd, bool writable);
void handle_close(uint64_t node);
