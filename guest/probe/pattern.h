/* Self-verifying content for RAM, from RAM_DATA upwards. README.md defines it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "ram.h"

#define BLOCK_SIZE (16 * 1024ull)

/* As much as there is room for stamps. */
#define PATTERN_MAX_SIZE ((RAM_DATA - RAM_STAMPS) / sizeof(uint32_t) * BLOCK_SIZE)

/* Replaces any earlier fill. The caller has checked that `size` fits. */
void pattern_fill(uint64_t size, uint64_t seed);

uint64_t pattern_size(void);

/* Rewrites one block, chosen by the generator `random`, which it advances. Needs a fill. */
void pattern_write_block(uint64_t *random);

/* The offset of the first word that its block's stamp does not explain, or 0. */
uint64_t pattern_find_damage(void);

/* Whether the stamps are from the same instant as the registers. */
bool pattern_stamps_are_current(void);

/* Of any range of whole words in RAM, filled or not. */
uint64_t pattern_hash(uint64_t offset, uint64_t size);

/* Stores `count` random words at random places in a range of RAM, which is not empty. */
void pattern_scatter(uint64_t offset, uint64_t size, uint64_t count, uint64_t seed);

/* A checksum to which each word adds a term of its own. `words` lie at `position`. */
uint64_t pattern_sum(const uint64_t *words, uint64_t position, uint64_t size);
