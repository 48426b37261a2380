/*
 * An image's files, in memory and without their contents. Every path of a layer is resolved here,
 * so none can reach the host. Nothing is ever freed: the tree lasts as long as the process.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

#include "base/error.h"

struct xattr {
	struct xattr *next;
	char *name;
	size_t size;
	char value[];
};

struct attributes {
	mode_t mode;
	uint32_t uid, gid;
	struct timespec mtime;
	struct xattr *xattrs;
};

struct node {
	struct attributes attributes;
	uint64_t size; /* Of a regular file. */
	dev_t device;
	char *target;

	/* Of a directory. The root is its own parent. */
	void *names;
	struct node *parent;
	unsigned depth;

	/* Set by the code that writes the tree to a disk. */
	uint32_t number;
	uint32_t links;
};

struct name {
	const char *text;
	struct node *node; /* NULL once it has been removed. */
	unsigned layer;	   /* The last layer that added this name, or anything below it. */
};

struct tree {
	struct node *root;
	unsigned layer; /* The layer that is being applied. */
	uint64_t name_count;
};

/* These exit if memory runs out. allocate() returns zeroed memory. */
void *allocate(size_t size);
char *duplicate(const char *text);

struct tree tree_new(void);

/*
 * The paths below are relative to the root, and neither ".." nor a symbolic link can lead out of
 * the root. A link in a path's last component is not followed.
 */

/* NULL if nothing is there. */
struct node *tree_find(struct tree *tree, const char *path);

/*
 * Puts `node` at `path`, replacing what is there and making any missing parent directories. If both
 * `node` and the existing entry are directories, the existing one keeps its contents and takes the
 * attributes of `node`.
 */
int tree_put(struct tree *tree, const char *path, struct node *node, struct error *err);

/*
 * Removes what earlier layers left at `name` in `directory`, or in all of `directory` if `name` is
 * NULL.
 */
void tree_hide(struct tree *tree, const char *directory, const char *name);

/* Visits the names in a directory in byte order, until a visit fails. */
typedef int tree_visit_fn(void *context, struct name *name, struct error *err);
int tree_for_each(const struct node *directory, tree_visit_fn *visit, void *context,
		  struct error *err);
