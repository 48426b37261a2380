#include "nodes.h"

#include <linux/fuse.h>
#include <search.h>

#include "../support.h"
#include "base/util.h"

static void *by_id, *by_name; /* tsearch(3) trees. */
static uint64_t last_id;

static int compare_ids(const void *left, const void *right)
{
	uint64_t a = ((const struct node *)left)->id, b = ((const struct node *)right)->id;
	return (a > b) - (a < b);
}

static int compare_names(const void *left, const void *right)
{
	const struct node *a = left, *b = right;
	return compare_ids(a->parent, b->parent) ?: strcmp(a->name, b->name);
}

static void insert(struct node *node, void **tree, int (*compare)(const void *, const void *))
{
	if (!tsearch(node, tree, compare))
		die("allocating memory");
}

struct node *node_by_id(uint64_t id)
{
	struct node **found = tfind(&(struct node){ id }, &by_id, compare_ids);
	return found ? *found : NULL;
}

struct node *node_by_name(const struct node *parent, const char *name)
{
	struct node key = { .parent = (struct node *)parent, .name = (char *)name };
	struct node **found = tfind(&key, &by_name, compare_names);
	return found ? *found : NULL;
}

void node_release(struct node *node)
{
	if (node->lookups || node->children || node->opens || node->id == FUSE_ROOT_ID)
		return;
	if (node->parent) {
		node_move(node, NULL, NULL);
		return;
	}
	tdelete(node, &by_id, compare_ids);
	free(node);
}

void node_move(struct node *node, struct node *parent, const char *name)
{
	struct node *old_parent = node->parent, *other = parent ? node_by_name(parent, name) : NULL;
	if (other == node)
		return;

	if (old_parent)
		tdelete(node, &by_name, compare_names);
	free(take_ptr(node->name));
	node->parent = parent;
	if (parent) {
		parent->children++;
		if (other)
			node_move(other, NULL, NULL);
		node->name = memcpy(allocate(strlen(name) + 1), name, strlen(name) + 1);
		insert(node, &by_name, compare_names);
	} else {
		node_release(node);
	}
	if (old_parent) {
		old_parent->children--;
		node_release(old_parent);
	}
}

struct node *node_new(struct node *parent, const char *name)
{
	struct node *node = allocate(sizeof(*node));
	node->id = ++last_id;
	insert(node, &by_id, compare_ids);
	if (parent)
		node_move(node, parent, name);
	return node;
}

struct node *nodes_init(uint32_t type)
{
	_Static_assert(FUSE_ROOT_ID == 1, "the top is the first node");
	struct node *top = node_new(NULL, NULL);
	top->stat.mode = type;
	return top;
}

int node_path(const struct node *node, const char *name, char path[PATH_MAX])
{
	char *start = path + PATH_MAX;

	for (; name || node->parent; name = NULL) {
		if (!name) {
			name = node->name;
			node = node->parent;
		}
		size_t size = strlen(name) + 1;
		if (size > (size_t)(start - path))
			return -ENAMETOOLONG;
		start = memcpy(start - size, name, size - 1);
		start[size - 1] = '/';
	}
	if (start == path + PATH_MAX)
		start = memcpy(start - sizeof("."), ".", sizeof("."));
	path[PATH_MAX - 1] = '\0';
	memmove(path, start, (size_t)(path + PATH_MAX - start));
	return node->id == FUSE_ROOT_ID ? 0 : -ESTALE;
}

static void visit_node(const void *slot, VISIT when, void *visit)
{
	if (when == postorder || when == leaf)
		(*(void (**)(struct node *))visit)(*(struct node *const *)slot);
}

void nodes_for_each(void (*visit)(struct node *node))
{
	twalk_r(by_id, visit_node, &visit);
}
