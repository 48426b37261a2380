#include "snapshot/state.h"

#include <string.h>
#include <sys/stat.h>

/* The VMM is linked statically, and several distributions have no static xxHash. */
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/architecture.h"
#include "base/io.h"
#include "base/util.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
	       "fields are stored as they are in memory");

#define STATE_MAGIC "VMFKSTAT"
#define ARCHITECTURE_SIZE 16

struct file_header {
	char magic[8];
	uint32_t version;
	uint32_t size;	   /* Of the sections. */
	uint64_t checksum; /* XXH3-64 of the sections. */
};

struct section_header {
	char tag[4];
	uint32_t index;
	uint32_t size;
};

void state_free(struct state *state)
{
	free(state->data);
	*state = (struct state){ 0 };
}

int state_result(const struct state *state, struct error *err)
{
	if (!state->problem[0])
		return 0;
	if (state->loading)
		return error_set(err, EBADMSG, "its state file has %s", state->problem);
	return error_set(err, ENOMEM, "saving the machine's state: %s", state->problem);
}

bool state_require(struct state *state, bool holds, const char *what)
{
	if (!holds && !state->problem[0])
		(void)snprintf(state->problem, sizeof(state->problem), "%s", what);
	return !state->problem[0];
}

int state_write(struct state *state, int fd, struct error *err)
{
	char architecture[ARCHITECTURE_SIZE] = ARCHITECTURE;

	state_section(state, "ARCH", 0);
	state_field(state, architecture);
	if (state_result(state, err) < 0)
		return error_result(err);

	struct file_header header = {
		.magic = STATE_MAGIC,
		.version = STATE_VERSION,
		.size = (uint32_t)state->size,
		.checksum = XXH3_64bits(state->data, state->size),
	};
	if (pwrite_full(fd, &header, sizeof(header), 0) < 0 ||
	    pwrite_full(fd, state->data, state->size, sizeof(header)) < 0)
		return error_errno(err, "writing the machine's state");
	return 0;
}

/* It looks through a copy, so that a missing section is no problem of the original. */
static int check_architecture(struct state copy, struct error *err)
{
	char architecture[ARCHITECTURE_SIZE + 1] = "";

	state_section(&copy, "ARCH", 0);
	state_bytes(&copy, architecture, ARCHITECTURE_SIZE);
	return architecture_check(architecture, err);
}

int state_read(struct state *state, int fd, struct error *err)
{
	struct stat status;
	struct file_header header;
	if (fstat(fd, &status) < 0)
		return error_errno(err, "reading the state file");
	if (pread_full(fd, &header, sizeof(header), 0) < 0 ||
	    memcmp(header.magic, STATE_MAGIC, sizeof(header.magic)) != 0)
		return error_set(err, EBADMSG, "its state file has no valid header");
	if (header.version != STATE_VERSION)
		return error_set(err, EBADMSG,
				 "its state file has version %u, and this vmfork reads version %d",
				 header.version, STATE_VERSION);
	if (header.size > STATE_MAX_SIZE ||
	    (uint64_t)status.st_size != sizeof(header) + header.size)
		return error_set(err, EBADMSG, "its state file has %jd bytes instead of %zu",
				 (intmax_t)status.st_size, sizeof(header) + header.size);

	auto_free uint8_t *data = malloc(header.size + 1);
	if (!data || pread_full(fd, data, header.size, sizeof(header)) < 0)
		return error_errno(err, "reading the state file");
	if (XXH3_64bits(data, header.size) != header.checksum)
		return error_set(err, EBADMSG, "its state file fails its checksum");

	*state = (struct state){ .loading = true, .data = take_ptr(data), .size = header.size };
	return check_architecture(*state, err);
}

static bool append(struct state *state, const void *bytes, size_t size)
{
	if (state->size + size > state->capacity) {
		size_t capacity = 2 * (state->size + size) + 32 * KIB;
		uint8_t *grown = realloc(state->data, capacity);
		if (!grown)
			return state_require(state, false, "out of memory");
		state->data = grown;
		state->capacity = capacity;
	}
	memcpy(state->data + state->size, bytes, size);
	state->size += size;
	return true;
}

static void find_section(struct state *state, const struct section_header *wanted)
{
	struct section_header header;

	for (size_t at = 0; state->size - at >= sizeof(header); at += header.size) {
		memcpy(&header, state->data + at, sizeof(header));
		at += sizeof(header);
		if (header.size > state->size - at)
			break;
		if (memcmp(header.tag, wanted->tag, sizeof(header.tag)) == 0 &&
		    header.index == wanted->index) {
			state->position = at;
			state->end = at + header.size;
			return;
		}
	}

	char what[64];
	(void)snprintf(what, sizeof(what), "no section %.4s %u", wanted->tag, wanted->index);
	state_require(state, false, what);
}

void state_section(struct state *state, const char *tag, uint32_t index)
{
	struct section_header header = { .index = index };
	memcpy(header.tag, tag, sizeof(header.tag));

	if (state->loading) {
		find_section(state, &header);
	} else {
		state->section = state->size;
		append(state, &header, sizeof(header));
	}
}

void state_bytes(struct state *state, void *bytes, size_t size)
{
	if (!state->loading) {
		if (state->problem[0] || !append(state, bytes, size))
			return;
		uint32_t total = state->size - state->section - sizeof(struct section_header);
		memcpy(state->data + state->section + offsetof(struct section_header, size), &total,
		       sizeof(total));
	} else if (state_require(state, size <= state->end - state->position, "a short section")) {
		memcpy(bytes, state->data + state->position, size);
		state->position += size;
	} else {
		memset(bytes, 0, size);
	}
}

void state_flag(struct state *state, bool *flag)
{
	uint8_t byte = *flag;
	state_field(state, byte);
	*flag = byte != 0;
}
