#include "pattern.h"

#define BLOCK_WORDS (BLOCK_SIZE / sizeof(uint64_t))
#define GOLDEN 0x9e3779b97f4a7c15

static uint32_t *const stamps = (uint32_t *)(RAM_WINDOW + RAM_STAMPS);
static uint64_t block_count;

/*
 * The sum of all blocks' keys lives in a register that the compiler never uses. Kept in RAM, it
 * would agree with a copy of RAM that is whole but older than the vCPU's state.
 */
static uint64_t load_key_sum(void)
{
	uint64_t sum;

	__asm__ volatile("movq %%xmm15, %0" : "=r"(sum));
	return sum;
}

static void store_key_sum(uint64_t sum)
{
	__asm__ volatile("movq %0, %%xmm15" : : "r"(sum));
}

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

void pattern_fill(uint64_t size, uint64_t seed)
{
	uint64_t sum = 0;

	block_count = size / BLOCK_SIZE;
	for (uint64_t block = 0; block < block_count; block++)
		sum += stamp_block(block, next_random(&seed));
	store_key_sum(sum);
}

uint64_t pattern_size(void)
{
	return block_count * BLOCK_SIZE;
}

void pattern_write_block(uint64_t *random)
{
	uint64_t value = next_random(random);
	uint64_t block = (value >> 32) % block_count;
	uint64_t others = load_key_sum() - block_key(block);

	store_key_sum(others + stamp_block(block, value));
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
	return sum == load_key_sum();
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
