#include "remote.h"

#include <poll.h>
#include <sys/socket.h>

#include "../connection.h"
#include "../support.h"
#include "base/util.h"

static struct {
	int listener, socket;
	unsigned epoch;
	uint64_t serial;
	struct folder_time last_heard;
	void (*on_notice)(const struct folder_message *, const char *name);
	char *data;
} remote = { .socket = -1 };

void remote_init(int listener, void (*on_notice)(const struct folder_message *, const char *name))
{
	remote.listener = listener;
	remote.on_notice = on_notice;
	remote.data = allocate(FOLDER_MAX_DATA + 1);
}

unsigned remote_epoch(void)
{
	return remote.epoch;
}

static bool take_connection(void)
{
	auto_fd int socket = accept4(remote.listener, NULL, NULL, SOCK_CLOEXEC);
	if (socket < 0 || !is_from_host(socket))
		return false;
	close_fd(&remote.socket);
	remote.socket = take_fd(&socket);
	remote.epoch++;
	remote.on_notice(&(struct folder_message){ FOLDER_OVERFLOW, .now = remote.last_heard }, "");
	return true;
}

/* Returns what the socket is ready for, or 0 if another has taken its place. */
static int await_socket(short events)
{
	struct pollfd fds[] = { { remote.socket, events }, { remote.listener, POLLIN } };

	while (poll(fds, ARRAY_SIZE(fds), -1) < 0 || !fds[0].revents)
		if (fds[1].revents && take_connection())
			return 0;
	return fds[0].revents;
}

/* From here on, false means that the connection is no longer the same. */
static bool hang_up(void)
{
	close_fd(&remote.socket);
	return false;
}

static bool receive_part(void *part, size_t size, bool is_there)
{
	for (size_t done = 0; done < size; is_there = false) {
		if (!is_there && !await_socket(POLLIN))
			return false;
		ssize_t got = recv(remote.socket, (char *)part + done, size - done, MSG_DONTWAIT);
		if (got == 0 || (got < 0 && errno != EAGAIN))
			return hang_up();
		done += (size_t)MAX(got, 0);
	}
	return true;
}

static bool receive(struct folder_message *message, bool is_there)
{
	if (!receive_part(message, sizeof(*message), is_there))
		return false;
	if (message->size > FOLDER_MAX_DATA)
		return hang_up();
	if (!receive_part(remote.data, message->size, true))
		return false;
	remote.data[message->size] = '\0';

	struct folder_time before = remote.last_heard;
	remote.last_heard = message->now;
	if (message->kind == FOLDER_OVERFLOW)
		message->now = before;
	if (message->kind != FOLDER_REPLY)
		remote.on_notice(message, remote.data);
	return true;
}

/* The server may itself be waiting to send notices. */
static bool send_part(const void *part, size_t size)
{
	struct folder_message notice;

	for (size_t done = 0; done < size;) {
		ssize_t sent =
			send(remote.socket, (const char *)part + done,
			     MIN(size - done, VSOCK_MAX_PACKET), MSG_DONTWAIT | MSG_NOSIGNAL);
		if (sent < 0 && errno != EAGAIN)
			return hang_up();
		done += (size_t)MAX(sent, 0);

		int ready = sent < 0 ? await_socket(POLLIN | POLLOUT) : POLLOUT;
		if (!ready || (!(ready & POLLOUT) && !receive(&notice, true)))
			return false;
	}
	return true;
}

/* A small request is one packet. */
static bool send_request(struct folder_request *request, const char *path, const void *data,
			 size_t size)
{
	static char packet[VSOCK_MAX_PACKET];
	size_t path_size = strlen(path) + 1;
	size_t first = MIN(size, sizeof(packet) - sizeof(*request) - path_size);

	request->size = (uint32_t)(path_size + size);
	char *end = mempcpy(mempcpy(packet, request, sizeof(*request)), path, path_size);
	if (first)
		end = mempcpy(end, data, first);
	return send_part(packet, (size_t)(end - packet)) &&
	       (first == size || send_part((const char *)data + first, size - first));
}

int remote_call(struct folder_request *request, const char *path, const void *data, size_t size,
		struct reply *reply)
{
	request->serial = ++remote.serial;
	reply->data = remote.data;
	for (;; request->inode = 0) {
		if (remote.socket < 0) {
			await_socket(0);
			continue;
		}
		bool is_sent = send_request(request, path, data, size);
		while (is_sent && receive(&reply->head, false))
			if (reply->head.kind == FOLDER_REPLY)
				return -(int)reply->head.error;
	}
}

void remote_tell(struct folder_request *request, const char *path)
{
	if (remote.socket >= 0)
		send_request(request, path, NULL, 0);
}

bool remote_wait(int fd)
{
	struct folder_message notice;
	struct pollfd fds[] = { { remote.listener, POLLIN },
				{ remote.socket, POLLIN },
				{ fd, POLLIN } };

	if (poll(fds, ARRAY_SIZE(fds), -1) <= 0 || (fds[0].revents && take_connection()))
		return false;
	if (fds[1].revents)
		receive(&notice, true);
	return fds[2].revents;
}
