/*
 * fork-server PORT VM GUEST_PORT: serves each TCP connection to 127.0.0.1:PORT from a fresh fork of
 * a warm VM, whose own server listens on GUEST_PORT. The fork is removed when the connection ends.
 *
 * It is one thread around epoll, and outlasts restarts of vmforkd. SIGINT or SIGTERM makes it
 * finish with the connections that it has, and exit.
 *
 *   cc fork-server.c $(pkg-config --cflags --libs vmfork)
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <err.h>
#include <errno.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <sys/signalfd.h>
#include <time.h>
#include <unistd.h>
#include <vmfork.h>

#define NS_PER_MS 1000000
#define RETRY_MS 200
#define MAX_CLIENTS 256

enum stage {
	FORKING,
	CONNECTING,
	RELAYING,
	REMOVING,
	DONE
};

struct client {
	LIST_ENTRY(client) link;
	enum stage stage;
	int socket;
	char key[48]; /* So that a fork which is asked for twice is made once. */
	char vm[16];

	/* The stage's call, or when to begin it. */
	struct vmfork_request *request;
	uint64_t begin_at;

	struct vmfork_stream *stream;
	bool input_has_ended;
	const void *output; /* What the client has yet to take. */
	size_t output_size;
};

static LIST_HEAD(, client) clients;
static unsigned client_count;
static struct vmfork_store *store;
static const char *parent;
static unsigned guest_port;
static int epoll;

static uint64_t now_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 * NS_PER_MS + (uint64_t)now.tv_nsec;
}

/* With no events it is left out, since a hang-up is reported whatever is asked for. */
static void watch(int fd, uint32_t events)
{
	epoll_ctl(epoll, EPOLL_CTL_DEL, fd, NULL);
	if (events && epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){ events }) < 0)
		err(EXIT_FAILURE, "epoll_ctl");
}

static void hang_up(struct client *client)
{
	vmfork_stream_close(client->stream);
	client->stream = NULL;
	close(client->socket);
	client->stage = client->vm[0] ? REMOVING : DONE;
}

static int begin_call(struct client *client, struct vmfork_error **error)
{
	struct vmfork_fork_options fork = {
		sizeof(fork),
		.ram = "borrowed",
		.network = "none",
		.idempotency_key = client->key,
	};
	struct vmfork_remove_options removal = { sizeof(removal), VMFORK_REMOVE_FORCE };
	char params[64];

	if (client->stage == FORKING)
		return vmfork_begin_fork(store, parent, &fork, &client->request, error);
	if (client->stage == REMOVING)
		return vmfork_begin_remove(store, client->vm, &removal, &client->request, error);
	snprintf(params, sizeof(params), "{\"vm\": \"%s\", \"port\": %u}", client->vm, guest_port);
	return vmfork_request_start(store, "vm.connect", params, NULL, &client->request, error);
}

static int end_call(struct client *client, struct vmfork_error **error)
{
	struct vmfork_result *result = NULL;
	int status = vmfork_request_wait(client->request, &result, error);
	vmfork_request_free(client->request);
	client->request = NULL;

	if (status == 0 && client->stage == FORKING)
		snprintf(client->vm, sizeof(client->vm), "%s",
			 vmfork_result_item(result, "children", 0));
	if (status == 0 && client->stage == CONNECTING)
		status = vmfork_stream_open(vmfork_result_take_fd(result), &client->stream, error);
	/* A removal whose answer was lost has taken effect all the same. */
	if (status == -ENOENT && client->stage == REMOVING)
		status = 0;
	client->stage += status == 0;
	vmfork_result_free(result);
	return status;
}

static void advance_call(struct client *client)
{
	struct vmfork_error *error = NULL;
	int status = 0;

	if (client->request && vmfork_request_done(client->request))
		status = end_call(client, &error);
	else if (!client->request && now_ns() >= client->begin_at)
		status = begin_call(client, &error);

	if (status == -ECONNREFUSED || status == -ECONNRESET || status == -EAGAIN) {
		client->begin_at = now_ns() + RETRY_MS * NS_PER_MS;
	} else if (status < 0) {
		warnx("%s", vmfork_error_message(error));
		if (client->stage == REMOVING)
			client->stage = DONE;
		else
			hang_up(client);
	}
	vmfork_error_free(error);
}

/* This and the next return false once the connection is over. */
static bool pass_output(struct client *client)
{
	for (;;) {
		if (client->output_size == 0) {
			int event = vmfork_stream_read(client->stream, &client->output,
						       &client->output_size, NULL);
			if (event == VMFORK_STREAM_STDERR)
				client->output_size = 0;
			else if (event != VMFORK_STREAM_STDOUT)
				return event == VMFORK_STREAM_AGAIN;
		}
		ssize_t sent =
			send(client->socket, client->output, client->output_size, MSG_NOSIGNAL);
		if (sent < 0)
			return errno == EAGAIN;
		client->output = (const char *)client->output + sent;
		client->output_size -= (size_t)sent;
	}
}

static bool pass_input(struct client *client)
{
	char input[16384];
	size_t room = MIN(sizeof(input), vmfork_stream_room(client->stream));
	if (room == 0 || client->input_has_ended)
		return true;

	ssize_t size = recv(client->socket, input, room, 0);
	if (size > 0)
		vmfork_stream_write(client->stream, input, (size_t)size);
	if (size == 0)
		vmfork_stream_end_input(client->stream);
	client->input_has_ended = size == 0;
	return size >= 0 || errno == EAGAIN;
}

/* Each side is listened to only while the other can take more. */
static void relay(struct client *client)
{
	if (!pass_output(client) || !pass_input(client)) {
		hang_up(client);
		return;
	}
	vmfork_stream_flush(client->stream);
	bool takes_input = !client->input_has_ended && vmfork_stream_room(client->stream) > 0;
	watch(client->socket, (takes_input ? EPOLLIN : 0) | (client->output_size ? EPOLLOUT : 0));
	watch(vmfork_stream_fd(client->stream),
	      client->output_size ? 0 : (uint32_t)vmfork_stream_events(client->stream));
}

static void accept_client(int listener)
{
	int socket = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	if (socket < 0)
		return;
	struct client *client = calloc(1, sizeof(*client));
	if (!client)
		err(EXIT_FAILURE, "calloc");
	client->socket = socket;
	snprintf(client->key, sizeof(client->key), "fork-server %08x%08x%08x", arc4random(),
		 arc4random(), arc4random());
	LIST_INSERT_HEAD(&clients, client, link);
	client_count++;
}

/* Returns when it must be called again, though no descriptor is ready. */
static uint64_t advance_clients(void)
{
	uint64_t deadline = VMFORK_NO_DEADLINE;

	for (struct client *client = LIST_FIRST(&clients), *next; client; client = next) {
		next = LIST_NEXT(client, link);
		if (client->stage != RELAYING)
			advance_call(client);
		if (client->stage == RELAYING)
			relay(client);

		if (client->stage == DONE) {
			LIST_REMOVE(client, link);
			client_count--;
			free(client);
		} else if (client->stage != RELAYING && !client->request) {
			deadline = MIN(deadline, client->begin_at);
		}
	}
	return MIN(deadline, vmfork_deadline(store));
}

static void sleep_until(uint64_t deadline)
{
	uint64_t now = now_ns(), ms = deadline > now ? (deadline - now) / NS_PER_MS + 1 : 0;
	epoll_wait(epoll, &(struct epoll_event){ 0 }, 1, ms > INT_MAX ? -1 : (int)ms);
}

static void serve(int listener, int signals)
{
	for (bool stopping = false;;) {
		struct signalfd_siginfo caught;
		stopping |= read(signals, &caught, sizeof(caught)) > 0;
		if (!stopping && client_count < MAX_CLIENTS)
			accept_client(listener);

		vmfork_step(store, NULL);
		uint64_t deadline = advance_clients();
		if (stopping && client_count == 0)
			return;
		watch(listener, !stopping && client_count < MAX_CLIENTS ? EPOLLIN : 0);
		sleep_until(deadline);
	}
}

static int listen_on(unsigned port)
{
	struct sockaddr_in address = { AF_INET, htons((uint16_t)port), { htonl(INADDR_LOOPBACK) } };
	socklen_t size = sizeof(address);
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
	    bind(fd, (void *)&address, size) < 0 || listen(fd, SOMAXCONN) < 0 ||
	    getsockname(fd, (void *)&address, &size) < 0)
		err(EXIT_FAILURE, "listening on port %u", port);
	printf("listening on 127.0.0.1:%u\n", ntohs(address.sin_port));
	fflush(stdout);
	return fd;
}

static unsigned port_of(const char *text)
{
	char *end;
	unsigned long port = strtoul(text, &end, 10);
	if (end == text || *end || port > UINT16_MAX)
		errx(EXIT_FAILURE, "%s is not a port", text);
	return (unsigned)port;
}

int main(int argc, char **argv)
{
	if (argc != 4)
		errx(EXIT_FAILURE, "usage: fork-server PORT VM GUEST_PORT");
	parent = argv[2];
	guest_port = port_of(argv[3]);

	/* It does not ask to start the daemon, so nothing that it calls will block. */
	struct vmfork_error *error = NULL;
	if (vmfork_open(NULL, &store, &error) < 0)
		errx(EXIT_FAILURE, "%s", vmfork_error_message(error));

	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, SIGINT);
	sigaddset(&set, SIGTERM);
	sigprocmask(SIG_BLOCK, &set, NULL);
	int signals = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);

	epoll = epoll_create1(EPOLL_CLOEXEC);
	watch(signals, EPOLLIN);
	watch(vmfork_fd(store), EPOLLIN);
	serve(listen_on(port_of(argv[1])), signals);
	vmfork_close(store);
	return EXIT_SUCCESS;
}
