/* What the probe does between commands: the paced write load, watching for stalls, or sleeping. */
#pragma once

#include <stdint.h>

#define LOAD_MAX_RATE 65536

/* In MiB/s; 0 stops it. Needs a fill. Unless 0, every so many blocks one goes to the disk too. */
void load_start(uint64_t rate, uint64_t seed, uint64_t disk_interval);
uint64_t load_blocks_written(void);

void watch_start(void);

/* Returns the longest stall since watch_start(), in nanoseconds, or 0 if there was no watch. */
uint64_t watch_stop(void);

/* One short step, or a sleep until the next interrupt. */
void timing_step(void);

/* Keeps the time that a command took from counting as a stall. */
void timing_skip(void);
