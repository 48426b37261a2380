/* Reads a directory whole, since a position on the host would mean nothing in a copy of it. */
#include <sys/stat.h>

#include "../buffer.h"
#include "../support.h"
#include "base/util.h"
#include "client.h"

/* The kernel's offsets are those in `entries`. */
struct listing {
	struct buffer entries;
	uint64_t changes;
};

static struct listing *listing_of(uint64_t handle)
{
	return (struct listing *)(uintptr_t)handle;
}

int fuse_opendir(const struct call *call)
{
	struct fuse_open_out out = { (uintptr_t)allocate(sizeof(struct listing)) };
	return call_reply(call, &out, sizeof(out));
}

int fuse_releasedir(const struct call *call)
{
	struct listing *listing = listing_of(((const struct fuse_release_in *)call->in)->fh);
	buffer_free(&listing->entries);
	free(listing);
	return call_reply(call, NULL, 0);
}

static void add_dots(struct buffer *entries, const struct node *node, const char *name)
{
	struct folder_entry entry = { { node->shown_inode, .mode = S_IFDIR },
				      sizeof(entry) + sizeof(uint64_t) };
	char padded[sizeof(uint64_t)] = "";

	stpcpy(padded, name);
	buffer_append(entries, &entry, sizeof(entry));
	buffer_append(entries, padded, sizeof(padded));
}

static int fetch(struct listing *listing, struct node *node)
{
	unsigned epoch = remote_epoch();
	struct reply reply = { 0 };

	buffer_free(&listing->entries);
	add_dots(&listing->entries, node, ".");
	add_dots(&listing->entries, node->parent ?: node, "..");
	listing->changes = client.changes;
	do {
		struct folder_request request = { FOLDER_LIST, .offset = reply.head.value };
		int result = node_call(node, &request, NULL, 0, &reply);
		if (request.offset && epoch != remote_epoch())
			return fetch(listing, node);
		if (result < 0)
			return result;
		buffer_append(&listing->entries, reply.data, reply.head.size);
	} while (reply.head.value);
	return 0;
}

/* A directory is left to its own lookup, which watches it. */
static struct fuse_entry_out describe(const struct listing *listing, struct node *parent,
				      const struct folder_entry *entry)
{
	if (listing->changes != client.changes || S_ISDIR(entry->stat.mode))
		return (struct fuse_entry_out){ 0 };
	return entry_describe(entry_node(parent, entry->name, &entry->stat));
}

int fuse_readdir(const struct call *call)
{
	const struct fuse_read_in *in = call->in;
	struct listing *listing = listing_of(in->fh);
	size_t head = call->head->opcode == FUSE_READDIRPLUS ? sizeof(struct fuse_entry_out) : 0;
	int result = in->offset && listing->entries.size ? 0 : fetch(listing, call->node);
	if (result < 0)
		return result;

	auto_free char *out = allocate(in->size);
	size_t used = 0;
	for (uint64_t at = 0; at < listing->entries.size;) {
		const struct folder_entry *entry = (void *)(buffer_bytes(&listing->entries) + at);
		if ((at += entry->size) <= in->offset)
			continue;
		size_t length = strlen(entry->name);
		size_t size = head + FUSE_DIRENT_ALIGN(FUSE_NAME_OFFSET + length);
		if (size > in->size - used)
			break;

		if (head)
			*(struct fuse_entry_out *)(out + used) =
				describe(listing, call->node, entry);
		const struct node *node = node_by_name(call->node, entry->name);
		struct fuse_dirent *dirent = (void *)(out + used + head);
		*dirent = (struct fuse_dirent){ node && node_is(node, &entry->stat)
							? node->shown_inode
							: entry->stat.inode,
						at, (uint32_t)length, IFTODT(entry->stat.mode) };
		memcpy(dirent->name, entry->name, length);
		used += size;
	}
	return call_reply(call, out, used);
}
