/* Reaches registries with skopeo, which runs as the client so that its logins and mirrors apply. */
#pragma once

#include <jansson.h>

#include "base/image_ref.h"
#include "base/tool.h"
#include "store/store.h"

#define SKOPEO_PROGRAM "skopeo"
#define SKOPEO_BLOBS "blobs/sha256/" /* In a layout. */

struct skopeo {
	const struct peer *peer;
	const int *client; /* As in struct tool. */
	const char *const *env;
	const struct image_ref *ref;
	bool insecure;
	const struct staging *scratch; /* Lent to the peer. */
};

/* Returns an empty OCI layout in `scratch`. Fill it before that is lent. */
int skopeo_make_layout(const struct staging *scratch, const struct peer *peer, struct error *err);

/* From then on the peer can put anything there, so only skopeo_open() is safe. */
int skopeo_lend(const struct staging *scratch, const struct peer *peer, struct error *err);

/* Each returns NULL on failure, and sets *text to the document's bytes for the caller to free. */
json_t *skopeo_inspect(const struct skopeo *skopeo, bool wants_config, char **text,
		       struct error *err);
json_t *skopeo_read(int fd, const char *what, char **text, struct error *err);

/* Copies an image into the scratch directory: manifest.json, and each blob by its hex digest. */
int skopeo_get(const struct skopeo *skopeo, struct error *err);

/* These copy to and from the layout. Neither reads a blob that the other side has. */
int skopeo_get_layout(const struct skopeo *skopeo, struct error *err);
int skopeo_put_layout(const struct skopeo *skopeo, struct error *err);

/* Opens a file of the copy or the layout, with the peer's rights. */
int skopeo_open(const struct skopeo *skopeo, const char *name, struct error *err);
