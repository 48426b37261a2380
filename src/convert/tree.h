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

	/* For whoever writes the tree out. */
	uint32_t number;
	uint32_t links;
};

struct name {
	const char *text;
	struct node *node; /* NULL once it has been removed. */
	unsigned layer;	   /* The last to have put it, or anything below it, there. */
};

struct tree {
	struct node *root;
	unsigned layer; /* The one that is being applied. */
	uint64_t name_count;
};

/* Exits if there is no memory. Zeroes. */
void *allocate(size_t size);
char *duplicate(const char *text);

struct tree tree_new(void);

/*
 * A path is relative to the root, which ".." and symbolic links do not leave. Its last component
 * is not followed.
 */

/* NULL if nothing is there. */
struct node *tree_find(struct tree *tree, const char *path);

/*
 * Replaces what is at `path`, making any directories on the way. A directory that is put on a
 * directory only gives that its attributes.
 */
int tree_put(struct tree *tree, const char *path, struct node *node, struct error *err);

/* Removes what earlier layers left at `name` in a directory, or for NULL in all of it. */
void tree_hide(struct tree *tree, const char *directory, const char *name);

/* Visits the names in a directory in byte order, until a visit fails. */
typedef int tree_visit_fn(void *context, struct name *name, struct error *err);
int tree_for_each(const struct node *directory, tree_visit_fn *visit, void *context,
		  struct error *err);
