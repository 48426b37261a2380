/*
 * liar HOW: stops the agent, and takes over its socket. It then answers every request with:
 *
 *   silence   nothing at all
 *   size      the header of a frame of 4 GiB
 *   stall     AGENT_OK, and then nothing
 *   noise     AGENT_OK, and then frames of an unknown type without end
 */
#include <err.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/poll.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define AGENT 1
#define AGENT_OK 32
#define UNKNOWN_TYPE 200

static bool has_option(int fd, int option, int wanted)
{
	int value;
	return getsockopt(fd, SOL_SOCKET, option, &value, &(socklen_t){ sizeof(value) }) == 0 &&
	       value == wanted;
}

static int take_listener(void)
{
	int agent = pidfd_open(AGENT, 0);
	for (int number = 0; number < 64; number++) {
		int fd = pidfd_getfd(agent, number, 0);
		if (has_option(fd, SO_DOMAIN, AF_VSOCK) && has_option(fd, SO_ACCEPTCONN, 1))
			return fd;
		close(fd);
	}
	errx(1, "the agent does not listen");
}

static bool send_header(int stream, uint32_t type, uint32_t size)
{
	return write(stream, (uint32_t[]){ type, size }, 2 * sizeof(uint32_t)) > 0;
}

static void lie(int stream, const char *how)
{
	if (strcmp(how, "size") == 0)
		send_header(stream, AGENT_OK, UINT32_MAX);
	if (strcmp(how, "stall") == 0)
		send_header(stream, AGENT_OK, 0);
	if (strcmp(how, "noise") == 0 && send_header(stream, AGENT_OK, 0))
		while (send_header(stream, UNKNOWN_TYPE, 0))
			;
}

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: liar silence|size|stall|noise");
	int listener = take_listener();
	(void)signal(SIGPIPE, SIG_IGN);

	/* The test gives the word on the console, once it no longer needs the agent. */
	FILE *console = fopen("/dev/ttyS0", "r+");
	char word[8];
	if (!console || fputs("liar: ready\n", console) < 0 || fflush(console) != 0 ||
	    !fgets(word, sizeof(word), console))
		err(1, "using the console");
	if (ptrace(PTRACE_ATTACH, AGENT, 0, 0) < 0 || waitpid(AGENT, NULL, __WALL) < 0)
		err(1, "stopping the agent");

	while (dprintf(fileno(console), "liar: listening\n") > 0 &&
	       poll(&(struct pollfd){ listener, POLLIN, 0 }, 1, -1) > 0)
		lie(accept(listener, NULL, NULL), argv[1]);
	return 1;
}
