#include "image/artifact.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/io.h"
#include "image/skopeo.h"

#define MANIFEST "application/vnd.oci.image.manifest.v1+json"
#define NEW_BLOB "blob.new"
#define MAX_BLOB_SIZE (2 * PIECE_MAX_DATA)

static uint64_t size_of(const json_t *descriptor)
{
	return (uint64_t)json_integer_value(json_object_get(descriptor, "size"));
}

static bool has_type(const json_t *descriptor, const char *type)
{
	return strcmp(json_text(descriptor, "mediaType"), type) == 0;
}

static bool is_blob(const json_t *descriptor, const char *type)
{
	return has_type(descriptor, type) && sha256_hex(json_text(descriptor, "digest")) &&
	       size_of(descriptor) > 0 && size_of(descriptor) <= MAX_BLOB_SIZE &&
	       !json_object_get(descriptor, "urls");
}

const json_t *artifact_state(const json_t *manifest)
{
	const json_t *layers = json_object_get(manifest, "layers");
	const json_t *last = json_array_get(layers, json_array_size(layers) - 1);
	return is_blob(last, ARTIFACT_STATE) ? last : NULL;
}

json_t *artifact_pieces(const json_t *manifest, struct error *err)
{
	const json_t *layers = json_object_get(manifest, "layers");
	size_t count = json_array_size(layers) - (artifact_state(manifest) != NULL);
	auto_json json_t *pieces = json_array();

	if (!is_blob(json_object_get(manifest, "config"), ARTIFACT_CONFIG)) {
		error_format(err, EBADMSG, "it is not a snapshot that `vmctl push` made");
		return NULL;
	}
	if (count > ARTIFACT_MAX_PIECES) {
		error_format(err, EINVAL, "it has %zu pieces, and the limit is %d", count,
			     ARTIFACT_MAX_PIECES);
		return NULL;
	}
	for (size_t i = 0; i < count; i++) {
		const json_t *layer = json_array_get(layers, i);
		if (!is_blob(layer, ARTIFACT_PIECE)) {
			error_format(err, EBADMSG, "it is damaged: its layer %zu is no piece",
				     i + 1);
			return NULL;
		}
		json_array_append_new(pieces, json_pack("{ss ss sI}", "mediaType", ARTIFACT_PIECE,
							"digest", json_text(layer, "digest"),
							"size", (json_int_t)size_of(layer)));
	}
	return take_ptr(pieces);
}

uint64_t artifact_size(const json_t *descriptors)
{
	uint64_t size = 0;
	for (size_t i = 0; i < json_array_size(descriptors); i++)
		size += size_of(json_array_get(descriptors, i));
	return size;
}

struct blob_name artifact_blob_name(const json_t *descriptor)
{
	struct blob_name name;
	(void)snprintf(name.text, sizeof(name.text), SKOPEO_BLOBS "%s",
		       sha256_hex(json_text(descriptor, "digest")) ?: "");
	return name;
}

/* The directory decides who may read it. */
static int create(int layout, const char *name, struct error *err)
{
	auto_fd int fd = openat(layout, name, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
	if (fd < 0 || fchmod(fd, 0644) < 0)
		return error_errno(err, "writing to the store");
	return take_fd(&fd);
}

int layout_begin_blob(int layout, struct error *err)
{
	return create(layout, NEW_BLOB, err);
}

json_t *layout_end_blob(int layout, int blob, const char *type, struct error *err)
{
	uint8_t bytes[64 * KIB];
	struct sha256_ctx hash;
	ssize_t got;
	off_t size = 0;

	sha256_init(&hash);
	for (; (got = pread(blob, bytes, sizeof(bytes), size)) > 0; size += got)
		sha256_update(&hash, (size_t)got, bytes);
	auto_json json_t *descriptor =
		json_pack("{ss ss+ sI}", "mediaType", type, "digest", SHA256_PREFIX,
			  sha256_finish(&hash).text, "size", (json_int_t)size);
	if (got < 0 ||
	    renameat(layout, NEW_BLOB, layout, artifact_blob_name(descriptor).text) < 0) {
		error_format_errno(err, "writing to the store");
		return NULL;
	}
	return take_ptr(descriptor);
}

int layout_pretend_blob(int layout, const json_t *descriptor, struct error *err)
{
	auto_fd int blob = create(layout, artifact_blob_name(descriptor).text, err);
	return MIN(blob, 0);
}

static int write_json(int layout, const char *name, const json_t *json, struct error *err)
{
	auto_fd int fd = create(layout, name, err);
	if (fd >= 0 && json_dumpfd(json, fd, JSON_COMPACT | JSON_SORT_KEYS) < 0)
		return error_errno(err, "writing to the store");
	return take_fd(&fd);
}

static json_t *add_json(int layout, const char *type, const json_t *json, struct error *err)
{
	auto_fd int blob = write_json(layout, NEW_BLOB, json, err);
	return blob < 0 ? NULL : layout_end_blob(layout, blob, type, err);
}

json_t *layout_finish(int layout, const json_t *description, json_t *layers, struct error *err)
{
	json_t *config = add_json(layout, ARTIFACT_CONFIG, description, err);
	if (!config)
		return NULL;

	auto_json json_t *manifest = json_pack("{si ss so sO}", "schemaVersion", 2, "mediaType",
					       MANIFEST, "config", config, "layers", layers);
	auto_json json_t *checked = artifact_pieces(manifest, err);
	auto_json json_t *descriptor = checked ? add_json(layout, MANIFEST, manifest, err) : NULL;
	if (!descriptor)
		return NULL;

	auto_json json_t *index =
		json_pack("{si s[O]}", "schemaVersion", 2, "manifests", descriptor);
	auto_fd int file = write_json(layout, "index.json", index, err);
	return file < 0 ? NULL : take_ptr(descriptor);
}
