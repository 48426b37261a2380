/*
 * A snapshot as an OCI artifact: a description, pieces that each overwrite parts of one file, and
 * the state file. docs/registry.md describes the format. A manifest is untrusted.
 */
#pragma once

#include "base/json.h"
#include "base/sha256.h"
#include "base/util.h"

#define ARTIFACT_VERSION_KEY "vmfork_snapshot" /* In the description. */
#define ARTIFACT_VERSION 1

#define ARTIFACT_CONFIG "application/vnd.vmfork.snapshot.v1+json"
#define ARTIFACT_PIECE "application/vnd.vmfork.piece.v1+zstd"
#define ARTIFACT_STATE "application/vnd.vmfork.state.v1+zstd"

#define ARTIFACT_MAX_PIECES 16384
#define PIECE_MAX_DATA (64 * MIB)

/* Checks a manifest, and returns a new array of its pieces' descriptors; or NULL. */
json_t *artifact_pieces(const json_t *manifest, struct error *err);

/* The descriptor of a checked manifest's state file, or NULL if it has none. */
const json_t *artifact_state(const json_t *manifest);

/* The total of the descriptors' sizes. */
uint64_t artifact_size(const json_t *descriptors);

/* The name, in an OCI layout, of the blob of a descriptor that has been checked. */
struct blob_name {
	char text[128];
};
struct blob_name artifact_blob_name(const json_t *descriptor);

/* The rest fill an OCI layout. This returns a new file, which is to become a blob. */
int layout_begin_blob(int layout, struct error *err);

/* Names that file for its content, and returns its descriptor or NULL. */
json_t *layout_end_blob(int layout, int blob, const char *type, struct error *err);

/* Adds an empty stand-in, so that skopeo takes the blob to be there. */
int layout_pretend_blob(int layout, const json_t *descriptor, struct error *err);

/* Adds the description, the manifest and the index. Returns the manifest's descriptor, or NULL. */
json_t *layout_finish(int layout, const json_t *description, json_t *layers, struct error *err);
