/* What an export and a pushed snapshot have in common. Either is untrusted when it comes in. */
#pragma once

#include "daemon/ops/snapshot.h"

/* What travels of a snapshot's description, or NULL if `from` lacks any of it. */
json_t *portable_origin(json_t *from);

/* A snapshot that is coming in. */
struct arrival {
	json_t *origin;
	struct spec spec;
	bool has_ram;
	struct staging staging; /* For its state file, its flat RAM and its spec_files(). */
};

#define NO_ARRIVAL ((struct arrival){ .staging = NO_STAGING })
void arrival_drop(struct arrival *arrival);
#define auto_arrival __attribute__((cleanup(arrival_drop)))

/* Checks the description, and drops all that it would have the guest allowed to do on this host. */
int arrival_begin(struct arrival *arrival, json_t *described, struct error *err);

/* Checks that this host can run it, and seals it for snapshot_commit(). */
int arrival_seal(struct arrival *arrival, struct error *err);
