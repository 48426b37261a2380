/* Bitmaps laid out as KVM's dirty log is: bit n is in 64-bit word n / 64. */
#pragma once

#include "base/util.h"

static inline uint64_t bitmap_words(uint64_t size, uint64_t unit)
{
	return DIV_ROUND_UP(DIV_ROUND_UP(size, unit), 64);
}

static inline bool bitmap_test(const uint64_t *bitmap, uint64_t bit)
{
	return bitmap[bit / 64] >> (bit % 64) & 1;
}

/* Sets the bit of every unit that the byte range touches. */
static inline void bitmap_mark(uint64_t *bitmap, uint64_t unit, uint64_t offset, uint64_t size)
{
	for (uint64_t bit = offset / unit; size > 0 && bit <= (offset + size - 1) / unit; bit++)
		bitmap[bit / 64] |= UINT64_C(1) << (bit % 64);
}

static inline uint64_t bitmap_count(const uint64_t *bitmap, uint64_t words)
{
	uint64_t count = 0;
	for (uint64_t i = 0; i < words; i++)
		count += bitmap[i] ? (uint64_t)__builtin_popcountll(bitmap[i]) : 0;
	return count;
}

/* The first bit from `bit` on that is set once XORed with `flip`, or else `bits`. */
static inline uint64_t bitmap_find(const uint64_t *bitmap, uint64_t bits, uint64_t bit,
				   uint64_t flip)
{
	for (; bit < bits; bit = (bit / 64 + 1) * 64) {
		uint64_t rest = (bitmap[bit / 64] ^ flip) >> (bit % 64);
		if (rest)
			return MIN(bit + (uint64_t)__builtin_ctzll(rest), bits);
	}
	return bits;
}

/* Finds the first run of set bits at or after *end and before `bits`, as [*start, *end). */
static inline bool bitmap_next_run(const uint64_t *bitmap, uint64_t bits, uint64_t *start,
				   uint64_t *end)
{
	*start = bitmap_find(bitmap, bits, *end, 0);
	*end = bitmap_find(bitmap, bits, *start, UINT64_MAX);
	return *start < bits;
}
