#include "timing.h"

#include "cpu.h"
#include "disk.h"
#include "pattern.h"

#define NS_PER_SECOND 1000000000

/* Enough to keep the rate across a late tick. Writes missed beyond it are dropped. */
#define MAX_BACKLOG_NS (4 * TICK_NS)

static struct {
	uint64_t interval_ns, credit_ns, random, written, disk_interval;
} load;

static bool watching;
static uint64_t longest_stall_ns;
static uint64_t last_step_ns;

void load_start(uint64_t rate, uint64_t seed, uint64_t disk_interval)
{
	load.disk_interval = disk_interval;
	load.interval_ns = rate ? NS_PER_SECOND / (rate * MIB / BLOCK_SIZE) : 0;
	load.credit_ns = 0;
	load.random = seed;
	cpu_set_tick(rate);
}

uint64_t load_blocks_written(void)
{
	return load.written;
}

/* Writes a block if one is due. */
static bool load_step(uint64_t elapsed_ns)
{
	uint64_t most = load.interval_ns + MAX_BACKLOG_NS;

	if (!load.interval_ns)
		return false;
	load.credit_ns += elapsed_ns;
	if (load.credit_ns > most)
		load.credit_ns = most;
	if (load.credit_ns < load.interval_ns)
		return false;

	load.credit_ns -= load.interval_ns;
	pattern_write_block(&load.random);
	load.written++;
	if (load.disk_interval && load.written % load.disk_interval == 0)
		disk_scribble();
	return true;
}

/* Returns the time since the last step. */
static uint64_t observe_clock(void)
{
	uint64_t now = cpu_now_ns();
	/* A restore can set the clock back. */
	uint64_t elapsed = now > last_step_ns ? now - last_step_ns : 0;

	last_step_ns = now;
	if (watching && elapsed > longest_stall_ns)
		longest_stall_ns = elapsed;
	return elapsed;
}

void watch_start(void)
{
	watching = true;
	longest_stall_ns = 0;
}

uint64_t watch_stop(void)
{
	/* The stall may have ended only just now, with the command already waiting. */
	observe_clock();
	uint64_t longest = longest_stall_ns;

	watching = false;
	longest_stall_ns = 0;
	return longest;
}

void timing_step(void)
{
	if (!load_step(observe_clock()) && !watching)
		cpu_sleep();
}

void timing_skip(void)
{
	last_step_ns = cpu_now_ns();
}
