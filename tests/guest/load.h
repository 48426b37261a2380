/*
 * What the background loads share. A load checks its own work for ever, and reports through a
 * mapped file: a counter of finished rounds for each of its workers, or the first fault that it
 * saw. await-rounds reads those files.
 */
#pragma once

#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define MAX_WORKERS 64
#define BLOCK_BYTES 4096
#define BLOCK_WORDS (BLOCK_BYTES / sizeof(uint64_t))

struct report {
	atomic_uint workers; /* Zero until the load has started. */
	atomic_bool failed;
	char fault[256];
	atomic_ulong rounds[MAX_WORKERS];
};

/* Either side may be first, so both create the file. */
static inline struct report *report_open(const char *path)
{
	int fd = open(path, O_RDWR | O_CREAT, 0644);
	if (fd < 0 || ftruncate(fd, sizeof(struct report)))
		err(1, "%s", path);

	void *report = mmap(NULL, sizeof(struct report), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (report == MAP_FAILED)
		err(1, "mapping %s", path);
	close(fd);
	return report;
}

__attribute__((noreturn, format(printf, 2, 3))) static inline void
report_fault(struct report *report, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(report->fault, sizeof(report->fault), format, arguments);
	va_end(arguments);
	report->failed = 1;
	_exit(1);
}

static inline uint64_t block_word(uint64_t number, uint64_t generation, uint64_t index)
{
	return generation << 32 | number << 16 | index;
}

static inline void block_fill(uint64_t *block, uint64_t number, uint64_t generation)
{
	for (size_t i = 0; i < BLOCK_WORDS; i++)
		block[i] = block_word(number, generation, i);
}

static inline void block_check(struct report *report, const uint64_t *block, uint64_t number,
			       uint64_t generation)
{
	for (size_t i = 0; i < BLOCK_WORDS; i++)
		if (block[i] != block_word(number, generation, i))
			report_fault(report, "block %lu holds %#lx where %#lx was written", number,
				     block[i], block_word(number, generation, i));
}

/* Runs `work` in a thread pinned to each CPU, passing the CPU's number. */
__attribute__((noreturn)) static inline void run_on_each_cpu(struct report *report,
							     void *(*work)(void *))
{
	long cpus = sysconf(_SC_NPROCESSORS_ONLN);

	for (long cpu = 0; cpu < cpus; cpu++) {
		pthread_attr_t attributes;
		pthread_t thread;
		cpu_set_t set;

		CPU_ZERO(&set);
		CPU_SET(cpu, &set);
		if (pthread_attr_init(&attributes) ||
		    pthread_attr_setaffinity_np(&attributes, sizeof(set), &set) ||
		    pthread_create(&thread, &attributes, work, (void *)cpu))
			report_fault(report, "cannot start a thread on CPU %ld", cpu);
	}
	report->workers = cpus;
	pthread_exit(NULL);
}
