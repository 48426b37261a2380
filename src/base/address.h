/* Addresses, ranges and ports, as users write them. All are IPv4, in host byte order. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

struct range {
	uint32_t first;
	uint8_t prefix;
};

static inline uint32_t range_last(struct range range)
{
	return range.first | (uint32_t)(UINT64_C(0xffffffff) >> range.prefix);
}

static inline bool range_has(struct range range, uint32_t address)
{
	return address >= range.first && address <= range_last(range);
}

/* What a guest may connect to: a range or a name. A protocol or a port of 0 matches any. */
struct destination {
	struct range range;
	uint16_t port;
	uint8_t protocol;
	bool is_public;	  /* Only the range's public addresses that are not the host's. */
	const char *name; /* Or NULL. It is part of the text that was parsed. */
	size_t name_length;
};

#define PUBLIC_PREFIX "public:"

/* A published port: traffic to `host` on the host is forwarded to `guest` in the guest. */
struct port {
	uint32_t address; /* 0 for every address of the host. */
	uint16_t host;	  /* 0 for any free port. */
	uint16_t guest;
	uint8_t protocol;
};

struct address_text {
	char text[48];
};

bool address_parse(const char *text, uint32_t *address);
struct address_text address_text(uint32_t address);

/* ADDRESS[/PREFIX]. Bits beyond the prefix are dropped. */
bool range_parse(const char *text, struct range *range);
struct address_text range_text(struct range range);

/* [public:]ADDRESS[/PREFIX] or [*.]NAME, and then [:PORT[/tcp|/udp]] */
int destination_parse(const char *text, struct destination *destination, struct error *err);
struct address_text destination_text(struct destination destination); /* Of a range. */

/* A wildcard stands for one label or more. */
bool destination_has_name(const struct destination *destination, const char *name);

/* [[ADDRESS:][HOST]:]GUEST[/tcp|/udp], on 127.0.0.1 by default. */
int port_parse(const char *text, struct port *port, struct error *err);
struct address_text port_text(struct port port);

const char *protocol_name(uint8_t protocol);
