/*
 * A snapshot that has been pushed or pulled has a receipt for that repository: the pieces there
 * that make up its files. A descendant then moves only its own pieces. No piece is ever taken to be
 * in another repository, whose readers may be others.
 */
#pragma once

#include "base/image_ref.h"
#include "daemon/ops/snapshot.h"

/* The same repository at a digest. */
struct image_ref repository_at(const struct image_ref *ref, const char *digest);

/* `description` and `pieces` are those of the artifact whose manifest has that `digest`. */
int receipt_write(int dir, const struct image_ref *ref, const char *digest,
		  const json_t *description, json_t *pieces, struct error *err);

/* An object of `digest`, `pieces`, and the description's `sizes` and `first_bytes`; or NULL. */
json_t *receipt_read(int dir, const struct image_ref *ref);

/* Every snapshot's receipt for the repository, each with the snapshot's `name`; or NULL. */
json_t *receipts_list(const struct image_ref *ref, struct error *err);
