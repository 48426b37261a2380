/*
 * libnftables. It is not safe for threads, and it passes its socket to select(2), which aborts on a
 * descriptor from 1024 up. These work around both.
 */
#pragma once

#include "base/error.h"

struct nft_ctx;

/* A context for the life of the process, which must have few descriptors yet. NULL on failure. */
struct nft_ctx *nft_open(struct error *err);

/* One transaction. */
int nft_run(struct nft_ctx *context, const char *commands, struct error *err);

/*
 * The same in the calling thread's namespace, with no context. Unless `output` is NULL, it gets
 * what was printed, for the caller to free.
 */
int nft_run_here(const char *commands, char **output, struct error *err);
