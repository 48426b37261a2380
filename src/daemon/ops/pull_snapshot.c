/* Pulls a snapshot from a registry, fetching only the pieces that no snapshot here has. */
#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/host/pulls.h"
#include "daemon/ops/ops.h"
#include "daemon/ops/pieces.h"
#include "daemon/ops/portable.h"
#include "daemon/ops/receipt.h"
#include "daemon/vm/registry.h"
#include "image/artifact.h"
#include "service/name_lock.h"
#include "snapshot/state.h"
#include "store/archive.h"
#include "store/file_copy.h"

/* Empty. Its date is when the snapshot's reference was last seen to lead to it. */
#define FILE_PULLED "pulled"

struct artifact {
	char digest[80];
	json_t *manifest, *pieces, *description;
	size_t had; /* How many of the pieces the base has. */
	struct contents base;
	json_t *receipt; /* The base's, or NULL. */
};

static void artifact_drop(struct artifact *artifact)
{
	json_decref(artifact->manifest);
	json_decref(artifact->pieces);
	json_decref(artifact->description);
	json_decref(artifact->receipt);
	contents_close(&artifact->base);
}

static int get_manifest(struct artifact *artifact, struct skopeo skopeo, struct error *err)
{
	auto_staging struct staging scratch = NO_STAGING;
	auto_free char *text = NULL;

	skopeo.scratch = &scratch;
	if (staging_create(&scratch, &host.store, err) < 0 ||
	    skopeo_lend(&scratch, skopeo.peer, err) < 0 ||
	    !(artifact->manifest = skopeo_inspect(&skopeo, false, &text, err)) ||
	    !(artifact->pieces = artifact_pieces(artifact->manifest, err)))
		return error_result(err);
	(void)snprintf(artifact->digest, sizeof(artifact->digest), SHA256_PREFIX "%s",
		       sha256_of(text, strlen(text)).text);
	return 0;
}

/* How many of `pieces` the receipt has, if it has no others. */
static size_t count_shared(const json_t *receipt, const json_t *pieces)
{
	const json_t *had = json_object_get(receipt, "pieces");

	for (size_t i = 0; i < json_array_size(had); i++)
		if (!json_equal(json_array_get(had, i), json_array_get(pieces, i)))
			return 0;
	return json_array_size(had);
}

/* Without a base that is whole, everything is fetched. */
static void open_base(struct artifact *artifact, const struct image_ref *ref)
{
	struct error ignored;
	auto_json json_t *receipts = receipts_list(ref, &ignored);
	const json_t *best = NULL;

	for (size_t i = 0; i < json_array_size(receipts); i++)
		if (count_shared(json_array_get(receipts, i), artifact->pieces) >
		    count_shared(best, artifact->pieces))
			best = json_array_get(receipts, i);
	if (best && contents_open(&artifact->base, json_text(best, "name"), &ignored) == 0)
		artifact->receipt = receipt_read(artifact->base.snapshot.dir, ref);
	artifact->had = count_shared(artifact->receipt, artifact->pieces);
}

static int download(struct artifact *artifact, const struct skopeo *skopeo, struct error *err)
{
	auto_fd int layout = skopeo_make_layout(skopeo->scratch, skopeo->peer, err);
	auto_json json_t *needed = json_object();
	if (layout < 0)
		return layout;

	/* A later generation can repeat a piece. */
	for (size_t i = json_array_size(artifact->pieces); i-- > 0;) {
		const json_t *piece = json_array_get(artifact->pieces, i);
		if (i >= artifact->had)
			json_object_set(needed, json_text(piece, "digest"), json_true());
		else if (!json_object_get(needed, json_text(piece, "digest")) &&
			 layout_pretend_blob(layout, piece, err) < 0)
			return error_result(err);
	}
	if (skopeo_lend(skopeo->scratch, skopeo->peer, err) < 0 ||
	    skopeo_get_layout(skopeo, err) < 0)
		return error_result(err);

	auto_free char *text = NULL;
	auto_fd int config = skopeo_open(
		skopeo, artifact_blob_name(json_object_get(artifact->manifest, "config")).text,
		err);
	if (config < 0 || !(artifact->description = skopeo_read(config, "description", &text, err)))
		return error_result(err);

	json_int_t version =
		json_integer_value(json_object_get(artifact->description, ARTIFACT_VERSION_KEY));
	if (version != ARTIFACT_VERSION)
		return error_set(
			err, ENOTSUP,
			"it has format %lld, and this vmfork reads format %d; upgrade vmfork",
			version, ARTIFACT_VERSION);
	return 0;
}

/* Only the spec says which files there are. */
static int check_sizes(const struct artifact *artifact, const struct arrival *arrival,
		       struct error *err)
{
	const json_t *sizes = json_object_get(artifact->description, "sizes");
	struct spec_files files = spec_files(&arrival->spec);
	auto_json json_t *expected = json_object();

	if (arrival->has_ram)
		json_object_set_new(expected, FILE_RAM,
				    json_integer((json_int_t)arrival->spec.memory));
	for (size_t i = 0; files.names[i]; i++) {
		uint64_t given =
			(uint64_t)json_integer_value(json_object_get(sizes, files.names[i]));
		json_object_set_new(
			expected, files.names[i],
			json_integer((json_int_t)(files.sizes[i] ?: MIN(given, VM_MAX_BOOT_FILE))));
	}
	if (!json_equal(sizes, expected) ||
	    arrival->has_ram != !!artifact_state(artifact->manifest) ||
	    (artifact->had && !json_equal(sizes, json_object_get(artifact->receipt, "sizes"))))
		return error_set(err, EBADMSG,
				 "it is damaged: its files do not fit its description");
	return 0;
}

/* As copies of the base's, or as zeros. */
static int make_files(const struct artifact *artifact, int dir, struct error *err)
{
	const struct contents *base = &artifact->base;
	json_t *sizes = artifact->had ? NULL : json_object_get(artifact->description, "sizes");
	const json_t *size;
	const char *name;

	json_object_foreach (sizes, name, size) {
		auto_fd int file = file_create(dir, name, (uint64_t)json_integer_value(size), err);
		if (file < 0)
			return file;
	}
	for (size_t i = 0; artifact->had && i < base->count; i++) {
		const struct content *file = &base->files[i];
		auto_fd int copy =
			file->fd < 0 ? -1 : file_duplicate(file->fd, dir, file->name, err);
		if (file->fd < 0 ? frozen_give(&base->frozen, dir, RAM_OWN, err) < 0 : copy < 0)
			return error_result(err);
	}
	return 0;
}

static int apply(const struct artifact *artifact, const json_t *descriptor,
		 const struct skopeo *skopeo, int dir, struct error *err)
{
	auto_archive struct archive archive = { 0 };
	auto_fd int blob = skopeo_open(skopeo, artifact_blob_name(descriptor).text, err);
	auto_free char *name = blob < 0 ? NULL : archive_open(&archive, blob, cancel_fd, err);
	int result = name ? 0 : error_result(err);

	if (name && descriptor == artifact_state(artifact->manifest))
		result = archive_extract(&archive, &host.store, dir, FILE_STATE, 0, STATE_MAX_SIZE,
					 err);
	else if (name && json_object_get(json_object_get(artifact->description, "sizes"), name))
		result = archive_patch(&archive, &host.store, dir, name, PIECE_MAX_DATA, err);
	else if (name)
		result = error_set(err, EBADMSG, "it is of no file of the snapshot's");
	if (result < 0 || archive_check_end(&archive, err) < 0)
		return error_wrap(err, "its piece %.19s", json_text(descriptor, "digest"));
	return 0;
}

static int stamp(int dir, struct error *err)
{
	struct timespec now[2];
	auto_fd int file = openat(dir, FILE_PULLED, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	clock_gettime(CLOCK_REALTIME, &now[0]);
	now[1] = now[0];
	return file < 0 || futimens(file, now) < 0 ? error_errno(err, "writing to the store") : 0;
}

static int make_snapshot(struct artifact *artifact, struct skopeo skopeo, struct pulled *pulled,
			 struct error *err)
{
	const struct image_ref *ref = skopeo.ref;
	struct image_ref pinned = repository_at(ref, artifact->digest);
	auto_staging struct staging scratch = NO_STAGING;
	auto_arrival struct arrival arrival = NO_ARRIVAL;
	auto_pull struct pull progress = { ref->name };
	if (staging_create(&scratch, &host.store, err) < 0)
		return error_result(err);

	open_base(artifact, ref);
	auto_json json_t *layers = json_copy(json_object_get(artifact->manifest, "layers"));
	for (size_t i = 0; i < artifact->had; i++)
		json_array_remove(layers, 0);
	pulled->new_size = artifact_size(layers);

	skopeo.ref = &pinned;
	skopeo.scratch = &scratch;
	pull_begin_phase(&progress, "fetching", &scratch);
	if (store_check_room(&host.store, pulled->new_size, err) < 0 ||
	    download(artifact, &skopeo, err) < 0 ||
	    arrival_begin(&arrival, artifact->description, err) < 0 ||
	    check_sizes(artifact, &arrival, err) < 0)
		return error_result(err);

	int dir = arrival.staging.dir;
	pull_begin_phase(&progress, "converting", &arrival.staging);
	int result = make_files(artifact, dir, err);
	for (size_t i = 0; result == 0 && i < json_array_size(layers); i++)
		result = apply(artifact, json_array_get(layers, i), &skopeo, dir, err);

	json_object_set_new(arrival.origin, "reference", json_string(ref->name));
	if (result < 0 || arrival_seal(&arrival, err) < 0 || stamp(dir, err) < 0 ||
	    receipt_write(dir, ref, artifact->digest, artifact->description, artifact->pieces,
			  err) < 0)
		return error_result(err);
	return snapshot_commit(&arrival.staging, pulled->name, err);
}

/* As in app-v1-0123456789ab. A tag that has moved gives another. */
static void choose_name(char name[NAME_SIZE], const struct image_ref *ref, const char *digest)
{
	char whole[sizeof(ref->name) + 80];
	const char *last = strrchr(ref->name, '/') ?: ref->name;
	int length = snprintf(whole, sizeof(whole), "%s %s", ref->name, digest);

	last += strspn(last, "/._-");
	(void)snprintf(name, NAME_SIZE, "%.*s-%.12s", (int)MIN(strcspn(last, "@"), 48), last,
		       sha256_of(whole, (size_t)length).text);
	for (char *colon = name; (colon = strchr(colon, ':'));)
		*colon = '-';
}

static int pull(struct skopeo skopeo, struct pulled *pulled, struct error *err)
{
	__attribute__((cleanup(artifact_drop))) struct artifact artifact = { .base = NO_CONTENTS };
	auto_snapshot struct snapshot earlier = NO_SNAPSHOT;

	if (get_manifest(&artifact, skopeo, err) < 0)
		return error_result(err);
	if (!pulled->name[0])
		choose_name(pulled->name, skopeo.ref, artifact.digest);

	auto_name_lock struct name_lock lock = name_lock_take("pull snapshot %s", pulled->name);
	auto_json json_t *receipt = snapshot_open(&earlier, pulled->name, err) < 0
					    ? NULL
					    : receipt_read(earlier.dir, skopeo.ref);
	if (strcmp(json_text(earlier.record, "reference"), skopeo.ref->name) == 0 &&
	    strcmp(json_text(receipt, "digest"), artifact.digest) == 0)
		return stamp(earlier.dir, err);
	return snapshot_check_name(pulled->name, err)
		       ?: make_snapshot(&artifact, skopeo, pulled, err);
}

struct search {
	const char *reference;
	struct pulled *newest;
	uint64_t date;
};

static int consider(void *context, const char *name, struct error *err)
{
	struct search *search = context;
	auto_snapshot struct snapshot snapshot = NO_SNAPSHOT;
	struct stat status;

	if (snapshot_open(&snapshot, name, err) < 0 ||
	    strcmp(json_text(snapshot.record, "reference"), search->reference) != 0 ||
	    fstatat(snapshot.dir, FILE_PULLED, &status, 0) < 0)
		return 0;

	uint64_t date =
		(uint64_t)status.st_mtim.tv_sec * NS_PER_S + (uint64_t)status.st_mtim.tv_nsec;
	if (date > search->date) {
		search->date = date;
		copy_text(search->newest->name, name);
	}
	return 0;
}

int op_pull(struct skopeo skopeo, const char *policy, struct pulled *pulled, struct error *err)
{
	struct search search = { skopeo.ref->name, pulled };

	if (strcmp(policy, "always") != 0 && !pulled->name[0] &&
	    tree_for_each(host.store.snapshots, consider, &search, err) < 0)
		return error_result(err);
	if (search.date)
		return 0;
	if (strcmp(policy, "never") == 0)
		return error_set(err, ENOENT, "no snapshot has been pulled from %s",
				 skopeo.ref->name);
	return pull(skopeo, pulled, err) < 0 ? error_wrap(err, "cannot pull %s", skopeo.ref->name)
					     : 0;
}

static int remove_if_unused(void *names, const char *name, struct error *err)
{
	auto_snapshot struct snapshot snapshot = NO_SNAPSHOT;
	if (snapshot_open(&snapshot, name, err) < 0 ||
	    !json_object_get(snapshot.record, "reference"))
		return 0;

	auto_vm_list struct vm_list all = registry_all();
	for (size_t i = 0; i < all.count; i++)
		if (strcmp(all.vms[i]->snapshot, name) == 0)
			return 0;
	if (store_remove(&host.store, host.store.snapshots, name, err) < 0)
		return err->code == ENOENT ? 0 : error_result(err);
	json_array_append_new(names, json_string(name));
	return 0;
}

int op_prune_pulled(json_t *names, struct error *err)
{
	return tree_for_each(host.store.snapshots, remove_if_unused, names, err);
}
