#include "daemon/ops/receipt.h"

#include <fcntl.h>

#include "base/sha256.h"

struct receipt_name {
	char text[48];
};

/* The length of the reference's name without its tag or digest. */
static size_t repository_length(const struct image_ref *ref)
{
	const char *last = strrchr(ref->name, '/') ?: ref->name;
	return (size_t)(last + strcspn(last, ":@") - ref->name);
}

struct image_ref repository_at(const struct image_ref *ref, const char *digest)
{
	struct image_ref pinned = *ref;
	size_t length = repository_length(ref);

	(void)snprintf(pinned.name + length, sizeof(pinned.name) - length, "@%s", digest);
	return pinned;
}

static struct receipt_name receipt_name(const struct image_ref *ref)
{
	struct receipt_name name;
	(void)snprintf(name.text, sizeof(name.text), "receipt-%.32s",
		       sha256_of(ref->name, repository_length(ref)).text);
	return name;
}

int receipt_write(int dir, const struct image_ref *ref, const char *digest,
		  const json_t *description, json_t *pieces, struct error *err)
{
	auto_json json_t *receipt = json_pack("{ss sO}", "digest", digest, "pieces", pieces);

	json_mirror(receipt, description, "sizes");
	json_mirror(receipt, description, "first_bytes");
	return json_write_file(dir, receipt_name(ref).text, receipt, true, err);
}

json_t *receipt_read(int dir, const struct image_ref *ref)
{
	return json_read_file(dir, receipt_name(ref).text, &(struct error){ 0 });
}

struct listing {
	const struct image_ref *ref;
	json_t *receipts;
};

static int add_receipt(void *context, const char *name, struct error *err)
{
	const struct listing *listing = context;
	auto_fd int dir = openat(host.store.snapshots, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	json_t *receipt = dir < 0 ? NULL : receipt_read(dir, listing->ref);

	(void)err;
	json_object_set_new(receipt, "name", json_string(name));
	json_array_append_new(listing->receipts, receipt);
	return 0;
}

json_t *receipts_list(const struct image_ref *ref, struct error *err)
{
	auto_json json_t *receipts = json_array();
	struct listing listing = { ref, receipts };

	return tree_for_each(host.store.snapshots, add_receipt, &listing, err) < 0
		       ? NULL
		       : take_ptr(receipts);
}
