/*
 * direct-load REPORT FILE DEPTH: keeps DEPTH direct requests in flight. Each worker reads one of
 * its blocks, checks it against the generation held in RAM, and writes the next generation. A
 * request that is lost stalls its worker; a disk from another instant than RAM fails the check.
 */
#include "load.h"

#include <linux/aio_abi.h>
#include <sys/syscall.h>

#define BLOCKS_PER_WORKER 4

struct worker {
	_Alignas(BLOCK_BYTES) uint64_t buffer[BLOCK_WORDS];
	struct iocb request;
	uint64_t step; /* How many blocks it has rewritten. */
};

static struct worker workers[MAX_WORKERS];
static struct report *report;
static aio_context_t context;
static int fd;

static uint64_t current_block(const struct worker *worker)
{
	return (worker - workers) * BLOCKS_PER_WORKER + worker->step % BLOCKS_PER_WORKER;
}

static void submit(struct worker *worker, uint16_t opcode)
{
	struct iocb *request = &worker->request;

	*request = (struct iocb){
		.aio_data = worker - workers,
		.aio_lio_opcode = opcode,
		.aio_fildes = fd,
		.aio_buf = (uintptr_t)worker->buffer,
		.aio_nbytes = BLOCK_BYTES,
		.aio_offset = current_block(worker) * BLOCK_BYTES,
	};
	if (syscall(SYS_io_submit, context, 1L, &request) != 1)
		report_fault(report, "io_submit: %m");
}

static void complete(const struct io_event *event)
{
	struct worker *worker = &workers[event->data];
	uint64_t generation = worker->step / BLOCKS_PER_WORKER;
	uint64_t block = current_block(worker);

	if (event->res != BLOCK_BYTES)
		report_fault(report, "a request for block %lu returned %lld", block, event->res);

	if (worker->request.aio_lio_opcode == IOCB_CMD_PREAD) {
		block_check(report, worker->buffer, block, generation);
		block_fill(worker->buffer, block, generation + 1);
		submit(worker, IOCB_CMD_PWRITE);
	} else {
		report->rounds[event->data] = ++worker->step / BLOCKS_PER_WORKER;
		submit(worker, IOCB_CMD_PREAD);
	}
}

static void create_file(const char *path, long blocks)
{
	_Alignas(
		BLOCK_BYTES) static uint64_t contents[MAX_WORKERS * BLOCKS_PER_WORKER][BLOCK_WORDS];

	for (long block = 0; block < blocks; block++)
		block_fill(contents[block], block, 0);
	fd = open(path, O_RDWR | O_CREAT | O_TRUNC | O_DIRECT, 0644);
	if (fd < 0 || write(fd, contents, blocks * BLOCK_BYTES) != blocks * BLOCK_BYTES)
		report_fault(report, "creating %s: %m", path);
}

int main(int argc, char **argv)
{
	long depth = argc == 4 ? strtol(argv[3], NULL, 10) : 0;
	if (depth < 1 || depth > MAX_WORKERS)
		errx(2, "usage: direct-load REPORT FILE DEPTH");

	report = report_open(argv[1]);
	create_file(argv[2], depth * BLOCKS_PER_WORKER);
	if (syscall(SYS_io_setup, depth, &context))
		report_fault(report, "io_setup: %m");
	for (long i = 0; i < depth; i++)
		submit(&workers[i], IOCB_CMD_PREAD);
	report->workers = depth;

	for (;;) {
		struct io_event events[MAX_WORKERS];
		long count = syscall(SYS_io_getevents, context, 1L, depth, events, NULL);

		if (count < 0)
			report_fault(report, "io_getevents: %m");
		for (long i = 0; i < count; i++)
			complete(&events[i]);
	}
}
