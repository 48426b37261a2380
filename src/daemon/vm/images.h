/* The store's images (docs/store.md): their names, their configurations and their disks. */
#pragma once

#include "base/image_ref.h"
#include "base/sha256.h"
#include "daemon/host/host.h"

#define FILE_IMAGE_CONFIG "config.json"
/* The named lock under which an image's files are made, with its id. */
#define IMAGE_LOCK "image %s"

struct image {
	struct sha256_text id;
	char name[PATH_MAX]; /* Empty if it was found by its id. */
	char stamp[80];	     /* Of the file that the name stood for, if it is a local one. */
};

/* By its name, else by a unique prefix of its id. */
int images_find(const char *text, struct image *image, struct error *err);

bool images_have(const char *id);

/* Checks NAME[:TAG], and sets `name` to it. */
int images_set_tag(struct image *image, const char *text, struct error *err);

/* Gives the image its `name`, which any other image loses. */
int images_name(const struct image *image, struct error *err);

/* Frees the name, or all its names if it has none. Returns whether the image went with them. */
int images_remove(const struct image *image, struct error *err);

/* Returns NULL on failure, as does the next. */
json_t *images_read_config(const char *id, struct error *err);

/* Every image, newest first, or only the image `id` if that is not NULL. */
json_t *images_describe(const char *id, struct error *err);

/* Opens a disk for VMs to copy. *size is what the client asked for, or 0; then the disk's size. */
int images_open_disk(const char *id, uint64_t *size, struct error *err);

/* Removes the larger copies of its disk that images_open_disk() has made. */
void images_trim(const char *id);
