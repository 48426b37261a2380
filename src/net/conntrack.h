/*
 * A flow keeps the translation that its first packet got, whatever becomes of the rules. These
 * make the host forget flows whose translation has gone stale. If they fail, those time out.
 */
#pragma once

#include <stdint.h>

/* To and from a VM's address, which the next VM to have it must not inherit. */
void conntrack_forget_address(uint32_t address);

/* To a port that has just been published, on `address` or for 0 on any. */
void conntrack_forget_udp_port(uint32_t address, uint16_t port);
