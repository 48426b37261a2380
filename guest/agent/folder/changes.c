/*
 * Keeps the kernel's caches true to what others do to the folder. Dropping a node's attributes is
 * enough: the kernel then asks, and looks the name up again if the node is stale. Unlike dropping
 * names or pages, it never waits for a lock whose holder is waiting for this process.
 */
#include <sys/stat.h>

#include "base/util.h"
#include "client.h"
#include "replay.h"

static bool is_behind;
static struct folder_time behind_since;

static void note_change(const struct folder_message *notice, struct node *parent, const char *name)
{
	struct node *node = name[0] ? node_by_name(parent, name) : parent;

	if (notice->kind != FOLDER_CHANGED)
		node_forget_attributes(parent);
	if (node) {
		node->cached_mtime = (struct folder_time){ 0 };
		node_forget_attributes(node);
	}
	replay_add(notice, parent, name, node);
}

void changes_notice(const struct folder_message *notice, const char *name)
{
	struct node *parent = node_by_id(notice->value);

	client.changes++;
	if (notice->kind == FOLDER_OVERFLOW) {
		behind_since = is_behind ? behind_since : notice->now;
		is_behind = true;
	} else if (parent && notice->kind == FOLDER_UNWATCHED) {
		parent->is_watched = false;
	} else if (parent && notice->kind <= FOLDER_CHANGED) {
		note_change(notice, parent, name);
	}
}

static void watch_again(struct node *node)
{
	char path[PATH_MAX];
	struct folder_request request = { FOLDER_REWATCH, .node = node->id, .mtime = behind_since };

	if (node->is_watched && node_path(node, NULL, path) == 0)
		remote_tell(&request, path);
}

/* Watches come first, so that nothing that the kernel then learns can change unseen. */
void changes_catch_up(void)
{
	struct node *top = node_by_id(FUSE_ROOT_ID);

	while (is_behind) {
		is_behind = false;
		nodes_for_each(watch_again);
		nodes_for_each(node_forget_attributes);
		if (!top->is_watched)
			node_watch(top);
	}
}
