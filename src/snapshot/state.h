/*
 * The state file: everything about a stopped machine but its RAM and its disk. docs/store.md
 * describes the format.
 *
 * One function per section both saves and loads it, by naming its fields in order. Errors are
 * sticky: after the first, fields load as zero, and state_result() reports it. A file is
 * untrusted, so loaders state_require() whatever they depend on.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

#define STATE_VERSION 1
#define STATE_MAX_SIZE (16U << 20)

struct state {
	bool loading;
	uint8_t *data;
	size_t size;
	size_t capacity;
	size_t section;	 /* The offset of the current section's header. */
	size_t position; /* When loading: the offsets of the next field and of the section's end. */
	size_t end;
	char problem[128];
};

void state_free(struct state *state);
#define auto_state __attribute__((cleanup(state_free)))

/* A zeroed struct state is ready for saving. This adds the section that names the architecture. */
int state_write(struct state *state, int fd, struct error *err);

/* Reads a file and verifies its version, checksum and architecture. */
int state_read(struct state *state, int fd, struct error *err);

/* Starts or finds the section with a four-letter `tag`; `index` tells apart vCPUs and devices. */
void state_section(struct state *state, const char *tag, uint32_t index);

/* For fixed-width integers, and for the structures of KVM's own ABI. */
void state_bytes(struct state *state, void *bytes, size_t size);
#define state_field(state, field) state_bytes(state, &(field), sizeof(field))
void state_flag(struct state *state, bool *flag);

/* Fails the load unless `holds`. Returns false if the load has failed, now or earlier. */
bool state_require(struct state *state, bool holds, const char *what);

int state_result(const struct state *state, struct error *err);
