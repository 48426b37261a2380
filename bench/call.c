/*
 * bench-call COUNT: times COUNT calls of `version` through libvmfork, in turn with as many round
 * trips of the same sizes to a process that only answers. Prints the two medians, in microseconds.
 */
#include <err.h>
#include <sys/socket.h>
#include <vmfork.h>

#include "base/util.h"

#define REQUEST_SIZE 44
#define REPLY_SIZE 80
#define RUN_LENGTH 50

static int compare(const void *a, const void *b)
{
	return (*(const uint64_t *)a > *(const uint64_t *)b) -
	       (*(const uint64_t *)a < *(const uint64_t *)b);
}

static double median_us(uint64_t *times, size_t count)
{
	qsort(times, count, sizeof(*times), compare);
	uint64_t middle = times[count / 2];
	return (double)middle / 1000;
}

static int start_answering(void)
{
	int pair[2];
	pid_t pid = socketpair(AF_UNIX, SOCK_STREAM, 0, pair) < 0 ? -1 : fork();
	if (pid < 0)
		err(EXIT_FAILURE, "starting a process");
	close(pair[pid > 0]);
	if (pid > 0)
		return pair[0];

	char bytes[REPLY_SIZE] = "";
	while (read(pair[1], bytes, sizeof(bytes)) > 0 && write(pair[1], bytes, REPLY_SIZE) > 0)
		continue;
	_exit(EXIT_SUCCESS);
}

static uint64_t time_bare(int socket)
{
	char bytes[REPLY_SIZE] = "";
	uint64_t began = now_ns();
	if (write(socket, bytes, REQUEST_SIZE) < 0 || read(socket, bytes, sizeof(bytes)) <= 0)
		err(EXIT_FAILURE, "a round trip");
	return now_ns() - began;
}

static uint64_t time_call(struct vmfork_store *store)
{
	struct vmfork_result *result;
	struct vmfork_error *error;
	uint64_t began = now_ns();
	if (vmfork_call(store, "version", NULL, &result, &error) < 0)
		errx(EXIT_FAILURE, "%s", vmfork_error_message(error));
	vmfork_result_free(result);
	return now_ns() - began;
}

int main(int argc, char **argv)
{
	size_t count = argc == 2 ? roundup(strtoul(argv[1], NULL, 10), RUN_LENGTH) : 0;
	if (count == 0)
		errx(EXIT_FAILURE, "usage: bench-call COUNT");

	int socket = start_answering();
	struct vmfork_store *store;
	auto_free uint64_t *bare = calloc(count, sizeof(*bare)),
			   *calls = calloc(count, sizeof(*calls));
	if (!bare || !calls || vmfork_open(NULL, &store, NULL) < 0)
		errx(EXIT_FAILURE, "cannot open the store");

	for (size_t first = 0; first < count; first += RUN_LENGTH) {
		for (size_t i = first; i < first + RUN_LENGTH; i++)
			bare[i] = time_bare(socket);
		for (size_t i = first; i < first + RUN_LENGTH; i++)
			calls[i] = time_call(store);
	}
	printf("%.3f %.3f\n", median_us(calls, count), median_us(bare, count));
	vmfork_close(store);
	return EXIT_SUCCESS;
}
