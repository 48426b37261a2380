#include "pattern.h"

#include "cpu.h"

#define BLOCK_WORDS (BLOCK_SIZE / sizeof(uint64_t))
#define GOLDEN 0x9e3779b97f4a7c15

static uint32_t *const stamps = (uint32_t *)(RAM_WINDOW + RAM_STAMPS);
static uint64_t block_count;

/* SplitMix64's finaliser. */
static uint64_t mix(uint64_t x)
{
	x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
	x = (x ^ x >> 27) * 0x94d049bb133111eb;
	return x ^ x >> 31;
}

static uint64_t next_random(uint64_t *state)
{
	*state += GOLDEN;
	return mix(*state);
}

static uint64_t block_key(uint64_t block)
{
	return mix(block << 32 | stamps[block]);
}

static uint64_t block_offset(uint64_t block)
{
	return RAM_DATA + block * BLOCK_SIZE;
}

/* Returns the block's new key. */
static uint64_t stamp_block(uint64_t block, uint32_t stamp)
{
	uint64_t *words = ram_at(block_offset(block));

	stamps[block] = stamp;
	uint64_t key = block_key(block);

	for (uint64_t i = 0; i < BLOCK_WORDS; i++)
		words[i] = key + i * GOLDEN;
	return key;
}

/*
 * The sum of all blocks' keys is kept in a register that the compiler never uses. In RAM, it would
 * agree with a copy of RAM that is whole but older than the vCPU's state.
 */
void pattern_fill(uint64_t size, uint64_t seed)
{
	uint64_t sum = 0;

	block_count = size / BLOCK_SIZE;
	for (uint64_t block = 0; block < block_count; block++)
		sum += stamp_block(block, next_random(&seed));
	cpu_keep(sum);
}

uint64_t pattern_size(void)
{
	return block_count * BLOCK_SIZE;
}

void pattern_write_block(uint64_t *random)
{
	uint64_t value = next_random(random);
	uint64_t block = (value >> 32) % block_count;
	uint64_t others = cpu_kept() - block_key(block);

	cpu_keep(others + stamp_block(block, value));
}

uint64_t pattern_find_damage(void)
{
	for (uint64_t block = 0; block < block_count; block++) {
		const uint64_t *words = ram_at(block_offset(block));
		uint64_t key = block_key(block);

		for (uint64_t i = 0; i < BLOCK_WORDS; i++) {
			if (words[i] != key + i * GOLDEN)
				return block_offset(block) + i * sizeof(*words);
		}
	}
	return 0;
}

bool pattern_stamps_are_current(void)
{
	uint64_t sum = 0;

	for (uint64_t block = 0; block < block_count; block++)
		sum += block_key(block);
	return sum == cpu_kept();
}

uint64_t pattern_hash(uint64_t offset, uint64_t size)
{
	const uint64_t *words = ram_at(offset);
	uint64_t hash = size;

	for (uint64_t i = 0; i < size / sizeof(*words); i++) {
		hash = (hash ^ words[i]) * GOLDEN;
		hash ^= hash >> 32;
	}
	return hash;
}

void pattern_scatter(uint64_t offset, uint64_t size, uint64_t count, uint64_t seed)
{
	uint64_t *words = ram_at(offset);

	while (count--) {
		uint64_t value = next_random(&seed);

		words[value % (size / sizeof(*words))] = value;
	}
}

uint64_t pattern_sum(const uint64_t *words, uint64_t position, uint64_t size)
{
	uint64_t sum = 0;

	for (uint64_t i = 0; i < size / sizeof(*words); i++) {
		if (words[i])
			sum += mix(words[i] ^ mix(position + i * sizeof(*words)));
	}
	return sum;
}
