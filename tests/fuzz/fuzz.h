/* What the libFuzzer targets share: ways to spend an input, and to hand it to the code. */
#pragma once

#include <sys/mman.h>
#include <sys/socket.h>

#include "base/error.h"
#include "base/io.h"
#include "base/util.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Unlike assert(), always evaluated. */
#define require(condition)                                                                         \
	((condition) ? (void)0                                                                     \
		     : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))

struct input {
	const uint8_t *data;
	size_t size;
};

/* Up to `size` bytes off the front. */
static inline struct input take(struct input *input, size_t size)
{
	struct input part = { input->data, MIN(size, input->size) };
	input->data += part.size;
	input->size -= part.size;
	return part;
}

/* A number of `size` bytes. A spent input gives zeros. */
static inline uint64_t take_number(struct input *input, size_t size)
{
	uint64_t number = 0;
	struct input part = take(input, size);
	memcpy(&number, part.data, part.size);
	return number;
}

/* A byte of length, and that many. */
static inline struct input take_piece(struct input *input)
{
	return take(input, take_number(input, 1));
}

/* Overwrites parts of something valid, which reaches further than bytes from nothing would. */
static inline void patch(uint8_t *bytes, size_t size, struct input patches)
{
	while (patches.size) {
		size_t offset = take_number(&patches, 2) % size;
		struct input piece = take(&patches, 1 + take_number(&patches, 1) % 16);
		memcpy(bytes + offset, piece.data, MIN(piece.size, size - offset));
	}
}

static inline int file_holding(const void *data, size_t size)
{
	int fd = memfd_create("input", MFD_CLOEXEC);
	require(pwrite_full(fd, data, size, 0) == 0);
	return fd;
}

/* A refusal has to name its cause. Returns whether there was none. */
static inline bool accepted(int result, const struct error *err)
{
	require(result >= 0 || (result == -err->code && err->message[0]));
	return result >= 0;
}

/* A directory for the life of the process, in the TMPDIR that tools/fuzz removes. */
static inline const char *scratch_path(void)
{
	static char *path;
	if (!path)
		require(asprintf(&path, "%s/XXXXXX", getenv("TMPDIR") ?: P_tmpdir) > 0 &&
			mkdtemp(path));
	return path;
}
