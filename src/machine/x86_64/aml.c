#include "aml.h"

#include <stdlib.h>
#include <string.h>

#define AML_DWORD_PREFIX 0x0c
#define AML_STRING_PREFIX 0x0d

#define RESOURCE_PORTS 0x47
#define RESOURCE_END 0x79
#define RESOURCE_MEMORY32_FIXED 0x86
#define RESOURCE_INTERRUPT 0x89
#define INTERRUPT_CONSUMER_EDGE 0x03

void aml_bytes(struct aml *aml, const void *bytes, size_t size)
{
	if (size > aml->capacity - aml->size)
		abort();
	memcpy(aml->bytes + aml->size, bytes, size);
	aml->size += size;
}

void aml_raw(struct aml *aml, uint64_t value, size_t size)
{
	aml_bytes(aml, &value, size);
}

void aml_path(struct aml *aml, const char *path)
{
	aml_bytes(aml, path, strlen(path));
}

void aml_integer(struct aml *aml, uint32_t value)
{
	aml_raw(aml, AML_DWORD_PREFIX, 1);
	aml_raw(aml, value, 4);
}

size_t aml_open(struct aml *aml, uint16_t opcode)
{
	if (opcode > UINT8_MAX)
		aml_raw(aml, opcode >> 8, 1);
	aml_raw(aml, opcode, 1);

	/* A length may be longer than it needs to be, so always leave three bytes for it. */
	size_t opened = aml->size;
	aml_raw(aml, 0, 3);
	return opened;
}

void aml_close(struct aml *aml, size_t opened)
{
	size_t length = aml->size - opened;
	aml->bytes[opened] = 2 << 6 | (length & 0xf);
	aml->bytes[opened + 1] = (uint8_t)(length >> 4);
	aml->bytes[opened + 2] = (uint8_t)(length >> 12);
}

static void open_name(struct aml *aml, const char *name)
{
	aml_raw(aml, AML_NAME, 1);
	aml_path(aml, name);
}

void aml_name_integer(struct aml *aml, const char *name, uint32_t value)
{
	open_name(aml, name);
	aml_integer(aml, value);
}

void aml_name_string(struct aml *aml, const char *name, const char *value)
{
	open_name(aml, name);
	aml_raw(aml, AML_STRING_PREFIX, 1);
	aml_bytes(aml, value, strlen(value) + 1);
}

void aml_name_pair(struct aml *aml, const char *name, uint32_t first, uint32_t second)
{
	open_name(aml, name);
	size_t package = aml_open(aml, AML_PACKAGE);
	aml_raw(aml, 2, 1);
	aml_integer(aml, first);
	aml_integer(aml, second);
	aml_close(aml, package);
}

void aml_resources(struct aml *aml, struct aml_resources resources)
{
	uint8_t bytes[64];
	struct aml list = { .bytes = bytes, .capacity = sizeof(bytes) };

	if (resources.memory_size) {
		aml_raw(&list, RESOURCE_MEMORY32_FIXED, 1);
		aml_raw(&list, 9, 2); /* Length. */
		aml_raw(&list, 1, 1); /* Writable. */
		aml_raw(&list, resources.memory, 4);
		aml_raw(&list, resources.memory_size, 4);
	}
	if (resources.port_count) {
		aml_raw(&list, RESOURCE_PORTS, 1);
		aml_raw(&list, 1, 1);		   /* Decodes 16 bits. */
		aml_raw(&list, resources.port, 2); /* Lowest base, */
		aml_raw(&list, resources.port, 2); /* and highest. */
		aml_raw(&list, 1, 1);		   /* Alignment. */
		aml_raw(&list, resources.port_count, 1);
	}
	aml_raw(&list, RESOURCE_INTERRUPT, 1);
	aml_raw(&list, 6, 2); /* Length. */
	aml_raw(&list, INTERRUPT_CONSUMER_EDGE, 1);
	aml_raw(&list, 1, 1); /* Count. */
	aml_raw(&list, resources.irq, 4);
	aml_raw(&list, RESOURCE_END, 2);

	open_name(aml, "_CRS");
	size_t buffer = aml_open(aml, AML_BUFFER);
	aml_integer(aml, (uint32_t)list.size);
	aml_bytes(aml, list.bytes, list.size);
	aml_close(aml, buffer);
}
