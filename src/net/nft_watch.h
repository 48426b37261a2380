/*
 * Notices when another program changes the host's nftables. A thread sleeps on the kernel's
 * notifications, so it costs nothing while the rules are left alone.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#define NFT_TABLE_PREFIX "vmfork-"

/*
 * Calls `repair` on that thread after each transaction that touched `table`, except those from the
 * netlink port `own_port`. While it fails, it is called again each second, with `is_retry` set.
 * `table` is not copied; NULL stands for the chains and rules of all that are no store's. The watch
 * lasts as long as the process.
 */
int nft_watch_start(const char *table, uint32_t own_port, int (*repair)(bool is_retry),
		    struct error *err);
