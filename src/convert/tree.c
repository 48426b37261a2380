#include "convert/tree.h"

#include <limits.h>
#include <search.h>

#include "base/util.h"

#define MAX_NAMES 10000000
#define MAX_DEPTH 2048
#define MAX_LINKS_FOLLOWED 40

void *allocate(size_t size)
{
	void *memory = calloc(1, size);
	if (!memory) {
		(void)fputs("it has more files than there is memory for\n", stderr);
		_exit(EXIT_FAILURE);
	}
	return memory;
}

char *duplicate(const char *text)
{
	size_t size = strlen(text) + 1;
	return memcpy(allocate(size), text, size);
}

static bool is_directory(const struct node *node)
{
	return node && S_ISDIR(node->attributes.mode);
}

static struct node *new_directory(void)
{
	struct node *node = allocate(sizeof(*node));
	node->attributes.mode = S_IFDIR | 0755;
	return node;
}

struct tree tree_new(void)
{
	struct node *root = new_directory();
	root->parent = root;
	return (struct tree){ .root = root };
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(((const struct name *)a)->text, ((const struct name *)b)->text);
}

static struct name *find_name(const struct node *directory, const char *text)
{
	struct name **found = tfind(&(struct name){ text }, &directory->names, compare_names);
	return found ? *found : NULL;
}

static int set_name(struct tree *tree, struct node *directory, const char *text, struct node *node,
		    struct error *err)
{
	if (strlen(text) > NAME_MAX)
		return error_set(err, ENAMETOOLONG, "a name is over the limit of %d bytes",
				 NAME_MAX);
	if (++tree->name_count > MAX_NAMES)
		return error_set(err, EFBIG, "the image is over the limit of %d files", MAX_NAMES);
	if (is_directory(node)) {
		node->parent = directory;
		node->depth = directory->depth + 1;
		if (node->depth > MAX_DEPTH)
			return error_set(err, ELOOP, "it is over %d directories deep", MAX_DEPTH);
	}

	struct name *name = find_name(directory, text);
	if (!name) {
		name = allocate(sizeof(*name));
		name->text = duplicate(text);
		if (!tsearch(name, &directory->names, compare_names))
			return error_errno(err, "listing it");
	}
	name->node = node;
	name->layer = tree->layer;
	return 0;
}

enum purpose {
	TO_FIND,
	TO_PUT,
	TO_HIDE
};

struct walk {
	struct tree *tree;
	enum purpose purpose;
	struct node *at;
	unsigned links_followed;
};

static int enter_path(struct walk *walk, const char *path, struct error *err);

static int follow(struct walk *walk, const struct name *link, struct error *err)
{
	/* A layer that makes a link of a directory may also hide what the directory held. */
	if (walk->purpose == TO_HIDE && link->layer == walk->tree->layer)
		return error_set(err, ENOENT, "it is not there");
	if (++walk->links_followed > MAX_LINKS_FOLLOWED)
		return error_set(err, ELOOP, "its path has a loop of symbolic links");
	if (link->node->target[0] == '/')
		walk->at = walk->tree->root;
	return enter_path(walk, link->node->target, err);
}

static int enter(struct walk *walk, const char *text, struct error *err)
{
	if (strcmp(text, "..") == 0)
		walk->at = walk->at->parent;
	if (strcmp(text, "..") == 0 || strcmp(text, ".") == 0)
		return 0;

	struct name *name = find_name(walk->at, text);
	struct node *node = name ? name->node : NULL;
	if (node && node->target)
		return follow(walk, name, err);

	if (is_directory(node)) {
		if (walk->purpose == TO_PUT)
			name->layer = walk->tree->layer;
	} else if (walk->purpose != TO_PUT) {
		return error_set(err, ENOENT, "it is not there");
	} else if (set_name(walk->tree, walk->at, text, node = new_directory(), err) < 0) {
		return error_result(err);
	}
	walk->at = node;
	return 0;
}

static int enter_path(struct walk *walk, const char *path, struct error *err)
{
	auto_free char *copy = duplicate(path);
	char *rest = NULL;

	for (char *text = strtok_r(copy, "/", &rest); text; text = strtok_r(NULL, "/", &rest))
		if (enter(walk, text, err) < 0)
			return error_result(err);
	return 0;
}

/* Enters all but the last component, and returns that; or "" if the path ends in a directory. */
static const char *enter_parent(struct walk *walk, char *path, struct error *err)
{
	for (size_t length = strlen(path); length > 0 && path[length - 1] == '/';)
		path[--length] = '\0';

	char *slash = strrchr(path, '/');
	const char *last = slash ? slash + 1 : path;
	if (strcmp(last, ".") == 0 || strcmp(last, "..") == 0)
		return enter_path(walk, path, err) < 0 ? NULL : "";
	if (slash)
		*slash = '\0';
	return slash && enter_path(walk, path, err) < 0 ? NULL : last;
}

static struct node *node_at(const struct walk *walk, const char *last)
{
	if (!last[0])
		return walk->at;
	const struct name *name = find_name(walk->at, last);
	return name ? name->node : NULL;
}

struct node *tree_find(struct tree *tree, const char *path)
{
	struct error ignored;
	struct walk walk = { tree, TO_FIND, tree->root };
	auto_free char *copy = duplicate(path);
	const char *last = enter_parent(&walk, copy, &ignored);
	return last ? node_at(&walk, last) : NULL;
}

int tree_put(struct tree *tree, const char *path, struct node *node, struct error *err)
{
	struct walk walk = { tree, TO_PUT, tree->root };
	auto_free char *copy = duplicate(path);
	const char *last = enter_parent(&walk, copy, err);
	if (!last)
		return error_result(err);

	struct node *old = node_at(&walk, last);
	if (is_directory(old) && is_directory(node)) {
		old->attributes = node->attributes;
		node = old;
	} else if (!last[0]) {
		return error_set(err, EISDIR, "only a directory can have that path");
	}
	return last[0] ? set_name(tree, walk.at, last, node, err) : 0;
}

static int hide_earlier(void *context, struct name *name, struct error *err)
{
	if (name->layer != ((const struct tree *)context)->layer)
		name->node = NULL;
	return is_directory(name->node) ? tree_for_each(name->node, hide_earlier, context, err) : 0;
}

void tree_hide(struct tree *tree, const char *directory, const char *name)
{
	struct error ignored;
	struct walk walk = { tree, TO_HIDE, tree->root };
	if (enter_path(&walk, directory, &ignored) < 0)
		return;

	struct name *found = name ? find_name(walk.at, name) : NULL;
	if (found)
		hide_earlier(tree, found, &ignored);
	else if (!name)
		tree_for_each(walk.at, hide_earlier, tree, &ignored);
}

struct visitor {
	tree_visit_fn *visit;
	void *context;
	struct error *err;
	int result;
};

static void visit_in_order(const void *element, VISIT order, void *argument)
{
	struct visitor *visitor = argument;
	struct name *name = *(struct name *const *)element;

	if ((order == postorder || order == leaf) && name->node && visitor->result >= 0)
		visitor->result = visitor->visit(visitor->context, name, visitor->err);
}

int tree_for_each(const struct node *directory, tree_visit_fn *visit, void *context,
		  struct error *err)
{
	struct visitor visitor = { visit, context, err };
	twalk_r(directory->names, visit_in_order, &visitor);
	return visitor.result;
}
