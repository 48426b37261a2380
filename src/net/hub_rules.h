/*
 * The store's nftables table for a daemon without root, in place of host_rules.h. Recent kernels
 * let no rule in a user namespace write to a packet, so this has nothing of seal.h, and translates
 * a stack's packets with conntrack. Nothing but the daemon changes the hub's tables.
 *
 * The table's maps:
 *
 *   stacks    a member's address : its stack's number
 *   members   a stack's number . a private address : the member's address
 *   sources   a member's address : its private address
 */
#pragma once

#include <stdint.h>
#include <stdio.h>

/* Writes the table's definition, with its maps empty. `group` is that of the store's links. */
void hub_rules_write(FILE *script, const char *table, uint32_t group);
