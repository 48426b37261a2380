#include "folder/server.h"

#include <poll.h>

#include "base/io.h"
#include "base/util.h"
#include "folder/notices.h"
#include "folder/progress.h"

#define MAX_PAYLOAD (PATH_MAX + FOLDER_MAX_DATA)

static const struct kind {
	request_fn *serve;
	request_fn *describe; /* Fills the reply in after a change. */
	bool is_silent;
} kinds[] = {
	[FOLDER_STAT] = { serve_stat },
	[FOLDER_WATCH] = { serve_watch },
	[FOLDER_REWATCH] = { serve_rewatch, .is_silent = true },
	[FOLDER_LIST] = { serve_list },
	[FOLDER_READ_LINK] = { serve_read_link },
	[FOLDER_SPACE] = { serve_space },
	[FOLDER_OPEN] = { serve_open },
	[FOLDER_CLOSE] = { serve_close, .is_silent = true },
	[FOLDER_READ] = { serve_read },
	[FOLDER_SYNC] = { serve_sync },
	[FOLDER_CREATE] = { serve_create, serve_stat },
	[FOLDER_LINK] = { serve_link, serve_stat },
	[FOLDER_RENAME] = { serve_rename },
	[FOLDER_REMOVE] = { serve_remove },
	[FOLDER_SET] = { serve_set, serve_stat },
	[FOLDER_WRITE] = { serve_write, serve_stat_open },
};

static int lock(const struct server *server, short type)
{
	struct flock range = progress_lock(type, PROGRESS_CHANGING(server->index), 1);
	return fcntl(server->progress, F_OFD_SETLKW, &range);
}

/* Read each time, because this mount's last server may still be finishing. */
static int change_once(const struct server *server, const struct kind *kind,
		       struct request *request)
{
	struct progress last = { 0 };
	uint64_t offset = server->index * sizeof(last);

	if (lock(server, F_WRLCK) < 0)
		return -errno;
	(void)pread_full(server->progress, &last, sizeof(last), offset);
	if (request->head.serial > last.serial) {
		last = (struct progress){ request->head.serial, (uint64_t)-kind->serve(request) };
		(void)pwrite_full(server->progress, &last, sizeof(last), offset);
	}
	lock(server, F_UNLCK);
	notices_send(request);

	if (last.error || !kind->describe)
		return -(int)last.error;
	return kind->describe(request);
}

static void answer(const struct server *server, struct request *request)
{
	uint32_t op = request->head.op;
	const struct kind *kind = op < ARRAY_SIZE(kinds) && kinds[op].serve ? &kinds[op] : NULL;
	bool changes = op >= FOLDER_CREATE;
	int result;

	if (!kind)
		result = -ENOSYS;
	else if (server->read_only && (changes || request->head.flags & FOLDER_WRITABLE))
		result = -EROFS;
	else
		result = changes ? change_once(server, kind, request) : kind->serve(request);

	request->reply.error = (uint32_t)-result;
	if (result < 0)
		request->reply.size = 0;
	if (!kind || !kind->is_silent)
		message_send(&request->reply, request->reply_data);
}

static bool receive(int socket, struct request *request, char *payload)
{
	struct folder_request *head = &request->head;
	if (read_full(socket, head, sizeof(*head)) < 0 || head->size > MAX_PAYLOAD ||
	    read_full(socket, payload, head->size) < 0)
		return false;

	payload[head->size] = '\0';
	size_t path_size = strlen(payload) + 1;
	if (path_size > MIN(head->size, PATH_MAX))
		return false;
	request->path = payload;
	request->data = payload + path_size;
	request->data_size = head->size - path_size;
	return request->data_size <= FOLDER_MAX_DATA;
}

void server_run(const struct server *server)
{
	auto_free char *payload = malloc(MAX_PAYLOAD + 1), *reply_data = malloc(FOLDER_MAX_DATA);
	struct pollfd fds[] = { { server->socket, POLLIN }, { notices_fd(), POLLIN } };

	while (payload && reply_data && TEMP_FAILURE_RETRY(poll(fds, ARRAY_SIZE(fds), -1)) > 0) {
		struct request request = { .reply.kind = FOLDER_REPLY, .reply_data = reply_data };
		if (fds[1].revents)
			notices_send(NULL);
		if (!fds[0].revents)
			continue;
		if (!receive(server->socket, &request, payload))
			return;
		answer(server, &request);
	}
}
