/* A directory of a guest's, to and from tar. `call` names the VM and the user. */
#pragma once

#include "sandbox/util/helper.h"

/* `archive` is a file of tar, which may be compressed. What it has is added to `directory`. */
int tree_unpack(struct helper_call call, const char *directory, int archive, struct error *err);

struct packing;

/* Returns NULL on failure. `client` is as a channel has it. */
struct packing *tree_pack(struct helper_call call, const char *directory, int client,
			  struct error *err);
/* Returns the size of the next piece: 0 at the end. */
ssize_t tree_next_piece(struct packing *packing, const void **data, struct error *err);
/* `context` is a packing. */
void tree_drop(void *context);
