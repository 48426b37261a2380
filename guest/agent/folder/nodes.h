/* The files of a shared folder that the guest's kernel knows, and the path of each. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "wire/folder_protocol.h"

struct node {
	uint64_t id;
	struct node *parent; /* NULL for the top, and for a node that has lost its name. */
	char *name;
	uint64_t lookups; /* The kernel's references. */
	unsigned children, opens;
	bool is_deleted; /* Its name is one that FOLDER_OPEN_PREFIX begins. */

	struct folder_stat stat; /* The last that was seen. */
	unsigned epoch;		 /* Of the connection that gave it. A copy has other inodes. */
	uint64_t shown_inode;	 /* The first, which programs may have remembered. */
	bool is_watched;

	/* The state of the file that the kernel's cached pages are of. */
	struct folder_time cached_mtime;
	uint64_t cached_size;
};

struct node *nodes_init(uint32_t type);

/* Both return NULL if there is none. */
struct node *node_by_id(uint64_t id);
struct node *node_by_name(const struct node *parent, const char *name);

/* It takes the name from any other node. */
struct node *node_new(struct node *parent, const char *name);

/* The same for one that exists. With no `parent`, the node loses its name, and may be freed. */
void node_move(struct node *node, struct node *parent, const char *name);

/* Frees the node unless something refers to it. */
void node_release(struct node *node);

/* Of the entry `name`, or if that is NULL of the node. Returns 0, -ESTALE or -ENAMETOOLONG. */
int node_path(const struct node *node, const char *name, char path[PATH_MAX]);

/* `visit` must neither add nor free one. */
void nodes_for_each(void (*visit)(struct node *node));
