/*
 * A program that looks up several files of a directory usually goes on to the rest, as git and make
 * do. One listing then answers those lookups, each of which would be a round trip to the host.
 */
#include <sys/stat.h>

#include "../buffer.h"
#include "base/util.h"
#include "client.h"

/* git has up to 20 threads, each in a directory of its own. */
#define MAX_PREVIEWS 32
#define MAX_DIRECTORY_SIZE (64 * KIB)
#define LIFETIME_NS NS_PER_S

static struct preview {
	uint64_t directory;
	uint64_t changes, began_ns;
	uint64_t lookups; /* Those that the host has answered. */
	struct buffer entries;
} previews[MAX_PREVIEWS];

/* It is empty unless it is recent, and nothing in the folder has changed since it began. */
static struct preview *preview_of(const struct node *directory)
{
	struct preview *chosen = previews;
	uint64_t now = now_ns();

	for (size_t i = 1; i < MAX_PREVIEWS && chosen->directory != directory->id; i++)
		if (previews[i].directory == directory->id ||
		    previews[i].began_ns < chosen->began_ns)
			chosen = &previews[i];
	if (chosen->directory != directory->id || chosen->changes != client.changes ||
	    now - chosen->began_ns > LIFETIME_NS) {
		buffer_free(&chosen->entries);
		*chosen = (struct preview){ directory->id, client.changes, now };
	}
	return chosen;
}

const struct folder_stat *preview_find(const struct node *directory, const char *name)
{
	const struct buffer *entries = &preview_of(directory)->entries;

	for (size_t at = 0; directory->is_watched && at < entries->size;) {
		const struct folder_entry *entry = (void *)(buffer_bytes(entries) + at);
		if (strcmp(entry->name, name) == 0)
			return S_ISDIR(entry->stat.mode) ? NULL : &entry->stat;
		at += entry->size;
	}
	return NULL;
}

/* It waits until the lookups have cost about as much as the listing will. */
void preview_count_lookup(struct node *directory)
{
	struct preview *preview = preview_of(directory);
	struct reply reply;

	if (!directory->is_watched || directory->stat.size > MAX_DIRECTORY_SIZE ||
	    preview->entries.size || ++preview->lookups < 2 + directory->stat.size / (4 * KIB))
		return;
	preview->began_ns = now_ns();
	if (node_call(directory, &(struct folder_request){ FOLDER_LIST }, NULL, 0, &reply) == 0)
		buffer_append(&preview->entries, reply.data, reply.head.size);
}
