/*
 * The text of a store's nftables table on the host, with its sets and maps empty. The rules are
 * the same however many VMs there are. firewall.c installs the table and adds the elements:
 *
 *     ports            host address . protocol . host port : VM address . guest port
 *     wildcard_ports   protocol . host port : VM address . guest port
 *     published        VM address . protocol . host port
 *     members          a stack member's tag (see seal.h) : VM address
 *     tags             VM address : its tag
 */
#pragma once

#include <stdint.h>
#include <stdio.h>

/* `group` is the device group of the store's links. Errors are left in ferror(script). */
void host_rules_write(FILE *script, const char *table, uint32_t group);
