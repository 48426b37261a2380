/*
 * counter PORT [ADDRESS]: answers each line on TCP, and each datagram on UDP, with a line of the
 * next count, the hostname, the time and the client's address. Once it listens, it goes into the
 * background. An answer to the end of a connection's input is "bye".
 */
#include <arpa/inet.h>
#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static unsigned count;

static void answer(int fd, const struct sockaddr_in *client)
{
	char name[64] = "", address[INET_ADDRSTRLEN], line[256];
	gethostname(name, sizeof(name) - 1);
	inet_ntop(AF_INET, &client->sin_addr, address, sizeof(address));
	int size = snprintf(line, sizeof(line), "%u %s %ld %s\n",
			    __atomic_add_fetch(&count, 1, __ATOMIC_RELAXED), name, time(NULL),
			    address);
	sendto(fd, line, (size_t)size, MSG_NOSIGNAL, (const void *)client, sizeof(*client));
}

static void *serve_datagrams(void *argument)
{
	for (int fd = *(int *)argument;;) {
		char byte;
		struct sockaddr_in client;
		if (recvfrom(fd, &byte, 1, 0, (void *)&client, &(socklen_t){ sizeof(client) }) >= 0)
			answer(fd, &client);
	}
	return NULL;
}

static void *serve_connection(void *argument)
{
	int fd = *(int *)argument;
	struct sockaddr_in client = { 0 };

	free(argument);
	getpeername(fd, (void *)&client, &(socklen_t){ sizeof(client) });
	for (char byte; read(fd, &byte, 1) == 1;)
		if (byte == '\n')
			answer(fd, &client);
	send(fd, "bye\n", 4, MSG_NOSIGNAL);
	close(fd);
	return NULL;
}

static int open_socket(int type, const struct sockaddr_in *address)
{
	int fd = socket(AF_INET, type, 0);
	if (fd < 0 || bind(fd, (const void *)address, sizeof(*address)) < 0 ||
	    (type == SOCK_STREAM && listen(fd, SOMAXCONN) < 0))
		err(EXIT_FAILURE, "listening");
	return fd;
}

int main(int argc, char **argv)
{
	if (argc < 2)
		errx(EXIT_FAILURE, "usage: counter PORT [ADDRESS]");
	struct sockaddr_in address = {
		.sin_family = AF_INET,
		.sin_port = htons((uint16_t)strtoul(argv[1], NULL, 10)),
		.sin_addr.s_addr = inet_addr(argc > 2 ? argv[2] : "0.0.0.0"),
	};
	int tcp = open_socket(SOCK_STREAM, &address), udp = open_socket(SOCK_DGRAM, &address);

	pthread_t thread;
	if (daemon(0, 0) < 0 || pthread_create(&thread, NULL, serve_datagrams, &udp) != 0)
		err(EXIT_FAILURE, "starting");
	for (;;) {
		int *client = malloc(sizeof(*client));
		if (!client || (*client = accept(tcp, NULL, NULL)) < 0 ||
		    pthread_create(&thread, NULL, serve_connection, client) != 0)
			err(EXIT_FAILURE, "accepting");
		pthread_detach(thread);
	}
}
