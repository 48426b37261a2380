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

/* Finds the first run of set bits at or after *end and before `bits`, as [*start, *end). */
static inline bool bitmap_next_run(const uint64_t *bitmap, uint64_t bits, uint64_t *start,
				   uint64_t *end)
{
	uint64_t bit = *end;
	while (bit < bits && !bitmap_test(bitmap, bit))
		bit = bitmap[bit / 64] ? bit + 1 : (bit / 64 + 1) * 64;
	if (bit >= bits)
		return false;

	*start = bit;
	while (bit < bits && bitmap_test(bitmap, bit))
		bit++;
	*end = bit;
	return true;
}
