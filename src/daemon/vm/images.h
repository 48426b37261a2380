/* The store's images (docs/store.md): their names, their configurations and their disks. */
#pragma once

#include "base/image_ref.h"
#include "base/sha256.h"
#include "daemon/host/daemon.h"

#define FILE_IMAGE_CONFIG "config.json"

struct image {
	struct sha256_text id;
	char name[PATH_MAX]; /* Empty if it was found by its id. */
	char stamp[80];	     /* Of the file that the name stood for, if it is a local one. */
};

/* By its name, else by a unique prefix of its id. */
int images_find(const struct store *store, const char *text, struct image *image,
		struct error *err);

bool images_have(const struct store *store, const char *id);

/* Takes the name from any other image. */
int images_name(struct daemon *daemon, const struct image *image, struct error *err);

/* Frees the name, or all its names if it has none. Returns whether the image went with them. */
int images_remove(struct daemon *daemon, const struct image *image, struct error *err);

/* These return NULL on failure. The second is newest first, and with an `id` has that alone. */
json_t *images_read_config(const struct store *store, const char *id, struct error *err);
json_t *images_describe(const struct store *store, const char *id, struct error *err);

/* Opens a disk for VMs to copy. *size is what the client asked for, or 0; then the disk's size. */
int images_open_disk(struct daemon *daemon, const char *id, uint64_t *size, struct error *err);

/* Removes the disks that that has grown. */
void images_trim(struct daemon *daemon, const char *id);
