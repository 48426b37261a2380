#include "fork_command.h"

#include <fcntl.h>
#include <getopt.h>
#include <string.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/util.h"
#include "support.h"

#define STATUS_USAGE 2

static const char usage[] =
	"Usage: " FORK_COMMAND " [-n COUNT]\n"
	"Forks this VM into COUNT children (1), and returns in every copy. Prints 0 in the "
	"parent,\n"
	"and from 1 to COUNT in the children. The VM needs `vmctl run --allow-fork N`.\n";

static int ask_agent(uint32_t count, uint32_t *index, struct error *err)
{
	auto_fd int dir = open(RUN_DIR, O_PATH | O_DIRECTORY | O_CLOEXEC);
	auto_fd int agent = dir < 0 ? -1 : unix_connect(dir, FORK_SOCKET, SOCK_STREAM);
	if (agent < 0)
		return error_errno(err, "cannot reach the agent at " RUN_DIR "/" FORK_SOCKET);

	/* An agent that has hung up already has left its reason to be read. */
	auto_frame struct frame reply = { 0 };
	if ((frame_send(agent, AGENT_FORK_WANTED, &count, sizeof(count), err) < 0 &&
	     err->code != ECONNRESET) ||
	    frame_receive(agent, &reply, AGENT_MAX_PAYLOAD, NO_DEADLINE, err) < 0)
		return error_wrap(err, "talking to the agent");

	if (reply.size < sizeof(*index))
		return error_set(err, EPROTO, "the agent's answer is too short");
	if (reply.type != AGENT_OK)
		return error_set(err, EPERM, "%s", reply.payload + sizeof(uint32_t));
	memcpy(index, reply.payload, sizeof(*index));
	return 0;
}

static int fork_and_print(uint32_t count)
{
	struct error err;
	uint32_t index = 0;

	if (ask_agent(count, &index, &err) == 0) {
		if (dprintf(STDOUT_FILENO, "%u\n", index) > 0)
			return EXIT_SUCCESS;
		error_format_errno(&err, "forked, but cannot write the index");
	}
	dprintf(STDERR_FILENO, FORK_COMMAND ": %s\n", err.message);
	return EXIT_FAILURE;
}

int fork_command(int argc, char **argv)
{
	static const struct option options[] = {
		{ "count", required_argument, NULL, 'n' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	uint64_t count = 1;
	int letter;

	while ((letter = getopt_long(argc, argv, "n:h", options, NULL)) == 'n') {
		if (!parse_number(optarg, AGENT_MAX_FORK_COUNT, &count) || count == 0) {
			dprintf(STDERR_FILENO,
				FORK_COMMAND ": -n \"%s\" is not a number from 1 to %d\n", optarg,
				AGENT_MAX_FORK_COUNT);
			return STATUS_USAGE;
		}
	}
	if (letter == -1 && optind == argc)
		return fork_and_print((uint32_t)count);

	dprintf(letter == 'h' ? STDOUT_FILENO : STDERR_FILENO, "%s", usage);
	return letter == 'h' ? EXIT_SUCCESS : STATUS_USAGE;
}
