/*
 * Emits ACPI tables and the little AML that the DSDT needs (ACPI 6.5, chapters 5 and 20). The
 * input is the VMM's own and bounded, so running out of room is a bug, and aborts.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct aml {
	uint8_t *bytes;
	size_t size;
	size_t capacity;
};

#define AML_NAME 0x08
#define AML_SCOPE 0x10
#define AML_BUFFER 0x11
#define AML_PACKAGE 0x12
#define AML_METHOD 0x14
#define AML_DEVICE 0x5b82
#define AML_NOTIFY 0x86

void aml_bytes(struct aml *aml, const void *bytes, size_t size);
/* The low `size` bytes of `value`, little-endian. */
void aml_raw(struct aml *aml, uint64_t value, size_t size);
void aml_path(struct aml *aml, const char *path);
void aml_integer(struct aml *aml, uint32_t value);

/* Begins an object that has a length field. Pass the result to aml_close() to end the object. */
size_t aml_open(struct aml *aml, uint16_t opcode);
void aml_close(struct aml *aml, size_t opened);

void aml_name_integer(struct aml *aml, const char *name, uint32_t value);
void aml_name_string(struct aml *aml, const char *name, const char *value);
void aml_name_pair(struct aml *aml, const char *name, uint32_t first, uint32_t second);

/*
 * A device's _CRS: an edge-triggered interrupt, and a range of memory or of ports if the range's
 * size is not zero.
 */
struct aml_resources {
	uint32_t irq;
	uint32_t memory;
	uint32_t memory_size;
	uint16_t port;
	uint8_t port_count;
};

void aml_resources(struct aml *aml, struct aml_resources resources);
