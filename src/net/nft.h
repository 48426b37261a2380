/*
 * Runs nftables commands through libnftables, from any thread. The library is not thread-safe, so
 * these take turns. It also passes its socket to select(2), which aborts on a descriptor from 1024
 * up, so these keep that socket's number low.
 */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "net/netns.h"

/*
 * Flushing keeps the chains on their hooks. Were the table deleted and made anew, a packet could
 * pass the new chain just before the commit, and the old one just after, and find both empty.
 */
#define REPLACE_TABLE(name) "add table ip " name "\nflush table ip " name "\ntable ip " name " {\n"

struct nft_ctx;

/*
 * Opens a context in the namespace `space`. Call it early, while descriptors are few and
 * no other thread opens any. `port` gets the netlink port that its transactions come from. Returns
 * NULL on failure.
 */
struct nft_ctx *nft_open(int space, uint32_t *port, struct error *err);

/* Accepts NULL. */
void nft_close(struct nft_ctx *context);

/* Runs `commands` as one transaction. */
int nft_run(struct nft_ctx *context, const char *commands, struct error *err);

/*
 * Runs `commands` as one transaction in the namespace `space`. Unless `output` is
 * NULL, it gets what they printed, for the caller to free.
 */
int nft_run_in(int space, const char *commands, char **output, struct error *err);

/* Commands that are being written to `file`. Write errors are reported when it is closed. */
struct nft_script {
	FILE *file;
	char *text;
	size_t size;
};

int nft_script_open(struct nft_script *script, struct error *err);

/* Returns the commands, for the caller to free, or NULL on failure. */
char *nft_script_close(struct nft_script *script, struct error *err);
