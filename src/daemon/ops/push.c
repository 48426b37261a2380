/* Pushes a snapshot to a registry, as its differences from one that the repository has. */
#include "daemon/ops/ops.h"
#include "daemon/ops/pieces.h"
#include "daemon/ops/portable.h"
#include "daemon/ops/receipt.h"
#include "image/artifact.h"
#include "store/archive.h"

/* A fresh pull fetches every generation's pieces, so a line of descent starts anew at this size. */
#define MAX_GROWTH 2
#define LEAST_LIMIT (64 * MIB)

static uint64_t first_bytes(const json_t *receipt)
{
	return (uint64_t)json_integer_value(json_object_get(receipt, "first_bytes"));
}

static bool can_extend(const json_t *receipt, const json_t *sizes)
{
	const json_t *pieces = json_object_get(receipt, "pieces");

	return json_equal(json_object_get(receipt, "sizes"), sizes) &&
	       json_array_size(pieces) < ARTIFACT_MAX_PIECES / 2 &&
	       artifact_size(pieces) <= MAX(MAX_GROWTH * first_bytes(receipt), LEAST_LIMIT);
}

/* The receipt of the snapshot that is most like this one, if that is more so than zeros are. */
static json_t *find_nearest(const struct contents *contents, const json_t *receipts)
{
	struct error ignored; /* Another snapshot's trouble is not this one's. */
	auto_json json_t *sizes = contents_sizes(contents);
	json_t *nearest = NULL;
	int least = -1;

	for (size_t i = 0; i < json_array_size(receipts); i++) {
		json_t *receipt = json_array_get(receipts, i);
		auto_contents struct contents other = NO_CONTENTS;
		if (strcmp(json_text(receipt, "name"), contents->snapshot.name) == 0)
			return receipt;
		if (!can_extend(receipt, sizes) ||
		    contents_open(&other, json_text(receipt, "name"), &ignored) < 0)
			continue;

		least = least < 0 ? contents_distance(contents, NULL, &ignored) : least;
		int distance = contents_distance(contents, &other, &ignored);
		if (distance >= 0 && distance < least) {
			least = distance;
			nearest = receipt;
		}
	}
	return nearest;
}

static bool is_in_registry(struct skopeo skopeo, const char *digest)
{
	struct error ignored; /* If the registry cannot be reached, the push will say so. */
	struct image_ref pinned = repository_at(skopeo.ref, digest);
	auto_staging struct staging scratch = NO_STAGING;
	auto_free char *text = NULL;

	skopeo.ref = &pinned;
	skopeo.scratch = &scratch;
	if (staging_create(&scratch, &host.store, &ignored) < 0 ||
	    skopeo_lend(&scratch, skopeo.peer, &ignored) < 0)
		return false;
	auto_json json_t *manifest = skopeo_inspect(&skopeo, false, &text, &ignored);
	return manifest;
}

/* Opens the snapshot to build on, and returns its receipt; or NULL if there is none. */
static json_t *open_base(struct contents *base, const struct contents *contents,
			 struct skopeo skopeo)
{
	struct error ignored;
	auto_json json_t *receipts = receipts_list(skopeo.ref, &ignored);
	const json_t *nearest = find_nearest(contents, receipts);

	if (!nearest || !is_in_registry(skopeo, json_text(nearest, "digest")) ||
	    contents_open(base, json_text(nearest, "name"), &ignored) < 0)
		return NULL;

	/* The name may have gone to another snapshot meanwhile. */
	auto_json json_t *receipt = receipt_read(base->snapshot.dir, skopeo.ref);
	return strcmp(json_text(receipt, "digest"), json_text(nearest, "digest")) == 0
		       ? take_ptr(receipt)
		       : NULL;
}

static int add_state(int state, int layout, json_t *layers, struct error *err)
{
	auto_archive struct archive archive = { 0 };
	auto_fd int blob = layout_begin_blob(layout, err);

	if (blob < 0 || archive_create(&archive, blob, cancel_fd, FILE_STATE, err) < 0 ||
	    archive_add(&archive, state, err) < 0 || archive_end(&archive, err) < 0 ||
	    json_array_append_new(layers, layout_end_blob(layout, blob, ARTIFACT_STATE, err)) < 0)
		return error_result(err);
	return 0;
}

static int push(const struct contents *contents, struct skopeo skopeo, struct pushed *pushed,
		struct error *err)
{
	auto_json json_t *description = portable_origin(contents->snapshot.record);
	if (!description)
		return error_set(err, EBADMSG, "its description is incomplete");

	auto_contents struct contents base = NO_CONTENTS;
	auto_json json_t *receipt = open_base(&base, contents, skopeo);
	auto_json json_t *pieces = json_copy(json_object_get(receipt, "pieces")) ?: json_array();
	uint64_t old_size = artifact_size(pieces);
	auto_staging struct staging scratch = NO_STAGING;
	auto_fd int layout = staging_create(&scratch, &host.store, err)
				     ?: skopeo_make_layout(&scratch, skopeo.peer, err);
	if (layout < 0 || pieces_cut(contents, receipt ? &base : NULL, layout, pieces, err) < 0)
		return error_result(err);

	json_object_update_new(
		description,
		json_pack("{si so sI}", ARTIFACT_VERSION_KEY, ARTIFACT_VERSION, "sizes",
			  contents_sizes(contents), "first_bytes",
			  (json_int_t)(receipt ? first_bytes(receipt) : artifact_size(pieces))));
	auto_json json_t *layers = json_copy(pieces);
	if (contents->state >= 0 && add_state(contents->state, layout, layers, err) < 0)
		return error_result(err);
	auto_json json_t *manifest = layout_finish(layout, description, layers, err);
	skopeo.scratch = &scratch;
	if (!manifest || skopeo_lend(&scratch, skopeo.peer, err) < 0 ||
	    skopeo_put_layout(&skopeo, err) < 0)
		return error_result(err);

	copy_text(pushed->digest, json_text(manifest, "digest"));
	pushed->size = artifact_size(layers);
	pushed->new_size = pushed->size - old_size;
	if (receipt_write(contents->snapshot.dir, skopeo.ref, pushed->digest, description, pieces,
			  err) < 0) {
		error_prefix(err, "its descendants will be pushed whole");
		operation_warn(err->message);
	}
	return 0;
}

int op_push(const char *name, struct skopeo skopeo, struct pushed *pushed, struct error *err)
{
	auto_contents struct contents contents = NO_CONTENTS;

	if (strchr(skopeo.ref->name, '@'))
		return error_set(err, EINVAL, "a push goes to a tag, not to the digest %s",
				 skopeo.ref->name);
	if (contents_open(&contents, name, err) < 0)
		return error_result(err);
	if (mounts_have_folders(contents.snapshot.spec.mounts))
		operation_warn("the registry gets none of the files of its shared folders");
	if (push(&contents, skopeo, pushed, err) < 0)
		return error_wrap(err, "cannot push %s to %s", name, skopeo.ref->name);
	return 0;
}
