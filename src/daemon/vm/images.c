#include "daemon/vm/images.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "image/disk.h"
#include "image/rootfs.h"
#include "service/name_lock.h"
#include "store/file_copy.h"

#define FILE_NAMES "names.json"
#define GROWN_PREFIX FILE_DISK "-"
#define MIN_ID_PREFIX 3

/* An object of each name's `id` and `stamp`. Changing it takes the lock named FILE_NAMES. */
static json_t *read_names(struct error *err)
{
	if (faccessat(host.store.images, FILE_NAMES, F_OK, 0) < 0)
		return json_object();
	json_t *names = json_read_file(host.store.images, FILE_NAMES, err);
	if (!names)
		error_prefix(err, "the images have lost their names; remove %s/images/" FILE_NAMES,
			     host.store.path);
	return names;
}

static bool is_id(const char *text)
{
	return strlen(text) == sizeof(struct sha256_text) - 1;
}

bool images_have(const char *id)
{
	return is_id(id) && faccessat(host.store.images, id, F_OK, 0) == 0;
}

static int open_image(const char *id, struct error *err)
{
	int dir = openat(host.store.images, id, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return dir < 0 ? error_errno(err, "opening the image %.12s", id) : dir;
}

struct search {
	const char *prefix;
	struct image *image;
	size_t matches;
};

static int match_id(void *context, const char *name, struct error *err)
{
	(void)err;
	struct search *search = context;
	if (is_id(name) && starts_with(name, search->prefix)) {
		memcpy(search->image->id.text, name, sizeof(search->image->id));
		search->matches++;
	}
	return 0;
}

int images_find(const char *text, struct image *image, struct error *err)
{
	struct image_ref ref;
	auto_json json_t *names = read_names(err);
	if (!names || image_ref_parse(&ref, text, false, err) < 0)
		return error_result(err);

	const json_t *entry = json_object_get(names, ref.name);
	*image = (struct image){ 0 };
	if (images_have(json_text(entry, "id"))) {
		copy_text(image->id.text, json_text(entry, "id"));
		copy_text(image->stamp, json_text(entry, "stamp"));
		copy_text(image->name, ref.name);
		return 0;
	}

	struct search search = {
		text + (starts_with(text, SHA256_PREFIX) ? strlen(SHA256_PREFIX) : 0), image
	};
	if (strlen(search.prefix) >= MIN_ID_PREFIX &&
	    tree_for_each(host.store.images, match_id, &search, err) < 0)
		return error_result(err);
	if (search.matches > 1)
		return error_set(err, EINVAL, "%s is ambiguous: it starts the ids of %zu images",
				 text, search.matches);
	if (search.matches == 0)
		return error_set(err, ENOENT, "no such image: %s; `vmctl images` lists them", text);
	return 0;
}

int images_set_tag(struct image *image, const char *text, struct error *err)
{
	struct image_ref tag;
	if (image_ref_parse(&tag, text, false, err) < 0)
		return error_result(err);
	if (tag.file[0] || strchr(tag.name, '@'))
		return error_set(err, EINVAL, "%s cannot be a tag: write NAME[:TAG]", tag.name);
	copy_text(image->name, tag.name);
	image->stamp[0] = '\0';
	return 0;
}

int images_name(const struct image *image, struct error *err)
{
	auto_name_lock struct name_lock lock = name_lock_take(FILE_NAMES);
	auto_json json_t *names = read_names(err);
	if (!names)
		return error_result(err);
	json_object_set_new(names, image->name,
			    json_pack("{ss ss}", "id", image->id.text, "stamp", image->stamp));
	return json_write_file(host.store.images, FILE_NAMES, names, true, err);
}

static json_t *names_of(json_t *names, const char *id)
{
	const char *name;
	const json_t *entry;
	json_t *list = json_array();

	json_object_foreach (names, name, entry)
		if (strcmp(json_text(entry, "id"), id) == 0)
			json_array_append_new(list, json_string(name));
	return list;
}

/* The files go first, so that this works in a store that is too full for a new list of names. */
int images_remove(const struct image *image, struct error *err)
{
	auto_name_lock struct name_lock lock = name_lock_take(FILE_NAMES);
	auto_json json_t *names = read_names(err);
	if (!names)
		return error_result(err);

	auto_json json_t *own = names_of(names, image->id.text);
	bool is_last = !image->name[0] || json_array_size(own) <= 1;
	if (is_last && store_remove(&host.store, host.store.images, image->id.text, err) < 0)
		return error_result(err);

	for (size_t i = 0; is_last && i < json_array_size(own); i++)
		json_object_del(names, json_string_value(json_array_get(own, i)));
	json_object_del(names, image->name);
	return json_write_file(host.store.images, FILE_NAMES, names, true, err) < 0
		       ? error_result(err)
		       : is_last;
}

json_t *images_read_config(const char *id, struct error *err)
{
	auto_fd int dir = open_image(id, err);
	json_t *config = dir < 0 ? NULL : json_read_file(dir, FILE_IMAGE_CONFIG, err);
	if (!config && dir >= 0)
		error_prefix(err, "the image %.12s is damaged; `vmctl rmi` removes it", id);
	return config;
}

static uint64_t content_size(int dir)
{
	struct stat status;
	return fstatat(dir, FILE_DISK, &status, 0) < 0 ? 0 : (uint64_t)status.st_blocks * 512;
}

struct listing {
	const char *only;
	json_t *names;
	json_t *images;
};

static int add_to_listing(void *context, const char *id, struct error *err)
{
	struct listing *listing = context;
	if (!is_id(id) || (listing->only && strcmp(id, listing->only) != 0))
		return 0;
	auto_fd int dir = open_image(id, err);
	if (dir < 0)
		return 0; /* It has been removed since. */

	auto_json json_t *config = json_read_file(dir, FILE_IMAGE_CONFIG, err);
	const char *created = json_text(config, "created");
	size_t at = 0;
	while (at < json_array_size(listing->images) &&
	       strcmp(json_text(json_array_get(listing->images, at), "created"), created) > 0)
		at++;
	json_array_insert_new(listing->images, at,
			      json_pack("{ss so ss sI sO?}", "id", id, "names",
					names_of(listing->names, id), "created", created, "size",
					(json_int_t)content_size(dir), "config",
					json_object_get(config, "config")));
	return 0;
}

json_t *images_describe(const char *id, struct error *err)
{
	auto_json json_t *names = read_names(err);
	auto_json json_t *images = json_array();
	struct listing listing = { id, names, images };
	if (!names || tree_for_each(host.store.images, add_to_listing, &listing, err) < 0)
		return NULL;
	return take_ptr(images);
}

/* Scattered, since all that is written to it is a block or two for each group that is added. */
static int grow(int least, int dir, const char *name, uint64_t size, struct error *err)
{
	auto_staging struct staging staging = NO_STAGING;
	if (staging_create(&staging, &host.store, err) < 0)
		return error_result(err);

	auto_fd int disk = file_create_scattered(staging.dir, name, size, err);
	if (disk < 0 ||
	    file_fill(least, disk, host.store.reflink ? FILL_REFLINK : FILL_COPY, err) < 0 ||
	    image_disk_grow(disk, size, err) < 0)
		return error_result(err);
	if (fsync(disk) < 0 || renameat(staging.dir, name, dir, name) < 0)
		return error_errno(err, "keeping the grown disk");
	return take_fd(&disk);
}

int images_open_disk(const char *id, uint64_t *size, struct error *err)
{
	auto_name_lock struct name_lock lock = name_lock_take(IMAGE_LOCK, id);
	auto_fd int dir = open_image(id, err);
	if (dir < 0)
		return dir;

	struct stat status;
	auto_fd int least = openat(dir, FILE_DISK, O_RDONLY | O_CLOEXEC);
	if (least < 0 || fstat(least, &status) < 0)
		return error_errno(err, "opening its disk");
	if (*size == 0)
		*size = MAX(rootfs_default_size(content_size(dir)), (uint64_t)status.st_size);
	if (*size < (uint64_t)status.st_size)
		return error_set(err, EINVAL, "it needs a disk size of at least %ju MiB, not %ju",
				 (uintmax_t)((uint64_t)status.st_size / MIB),
				 (uintmax_t)(*size / MIB));
	if (*size == (uint64_t)status.st_size)
		return take_fd(&least);

	char name[32];
	(void)snprintf(name, sizeof(name), GROWN_PREFIX "%ju", (uintmax_t)(*size / MIB));
	int grown = openat(dir, name, O_RDONLY | O_CLOEXEC);
	return grown >= 0 ? grown : grow(least, dir, name, *size, err);
}

static int remove_if_grown(void *context, const char *name, struct error *err)
{
	(void)err;
	if (starts_with(name, GROWN_PREFIX))
		(void)unlinkat(*(int *)context, name, 0);
	return 0;
}

void images_trim(const char *id)
{
	struct error ignored;
	auto_fd int dir = open_image(id, &ignored);
	if (dir >= 0)
		tree_for_each(dir, remove_if_grown, &dir, &ignored);
}
