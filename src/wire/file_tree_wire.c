#include "wire/file_tree_wire.h"

#include <poll.h>
#include <string.h>

#include "base/io.h"
#include "base/util.h"

/* How long a peer may take to notice that the copy has failed. */
#define FAREWELL_NS (10 * NS_PER_S)
#define MAX_ERRNO 4095

void file_tree_top_name(const char *source, char name[static NAME_MAX + 1])
{
	size_t end = strlen(source);
	while (end > 0 && source[end - 1] == '/')
		end--;
	size_t start = end;
	while (start > 0 && source[start - 1] != '/')
		start--;

	(void)snprintf(name, NAME_MAX + 1, "%.*s", (int)MIN(end - start, NAME_MAX), source + start);
	if (name[0] == '\0' || strcmp(name, "..") == 0)
		memcpy(name, ".", sizeof("."));
}

size_t file_tree_push_path(struct file_tree *tree, const char *name)
{
	size_t length = strlen(tree->path);
	bool separate = length > 0 && tree->path[length - 1] != '/';
	(void)snprintf(tree->path + length, sizeof(tree->path) - length, "%s%s",
		       separate ? "/" : "", name);
	return length;
}

int file_tree_next(struct file_tree *tree)
{
	struct frame *frame = &tree->frame;
	if (frame_receive(tree->socket, frame, AGENT_MAX_PAYLOAD, NO_DEADLINE, tree->err) < 0) {
		tree->peer_done = true;
		if (tree->err->code == EMSGSIZE)
			return file_tree_protocol_error(tree, "an oversized message");
		return error_wrap(tree->err, "the copy was cut short");
	}
	if (frame->type != FILE_TREE_RESULT)
		return 0;

	tree->peer_done = true;
	uint32_t code;
	if (frame->size < sizeof(code))
		return file_tree_protocol_error(tree, "a malformed result");
	memcpy(&code, frame->payload, sizeof(code));
	if (code == 0)
		return 0;

	const char *message = frame->payload + sizeof(code);
	if (!message[0])
		return file_tree_protocol_error(tree, "a failure with no cause");
	return error_set(tree->err, code <= MAX_ERRNO ? (int)code : EIO, "%s", message);
}

int file_tree_put(struct file_tree *tree, uint32_t type, const void *payload, size_t size)
{
	bool interrupted = wait_for(tree->socket, POLLIN, 0) == 0;
	if (!interrupted && frame_send(tree->socket, type, payload, size, tree->err) == 0)
		return 0;
	if (!interrupted && tree->err->code != ECONNRESET)
		return error_result(tree->err);

	/* The receiver speaks early, or hangs up, only when it has failed: find out why. */
	if (file_tree_next(tree) < 0)
		return error_result(tree->err);
	return file_tree_protocol_error(tree, "an unexpected message");
}

int file_tree_put_entry(struct file_tree *tree, uint32_t type, const struct stat *status,
			const char *name, const char *target)
{
	struct file_tree_attributes attributes = {
		.mtime_s = status->st_mtim.tv_sec,
		.mtime_ns = (uint32_t)status->st_mtim.tv_nsec,
		.mode = status->st_mode & ALLPERMS,
	};
	size_t size = sizeof(attributes) + strlen(name) + (target ? 1 + strlen(target) : 0);
	auto_free char *payload = malloc(size + 1);
	if (!payload)
		return error_errno(tree->err, "cannot send %s", tree->path);

	char *end = stpcpy(mempcpy(payload, &attributes, sizeof(attributes)), name);
	if (target)
		stpcpy(end + 1, target);
	return file_tree_put(tree, type, payload, size);
}

/* Messages quote the peer and its file names, and end up on a terminal. */
static void mask_control_characters(char *message)
{
	for (unsigned char *c = (unsigned char *)message; *c; c++) {
		if (c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0)
			c[0] = c[1] = '?';
		else if (*c < ' ' || *c == 0x7f)
			*c = '?';
	}
}

/* A peer that cannot be told has gone, which the next read reports. */
static void send_result(struct file_tree *tree, bool failed)
{
	const struct error *failure = tree->err;
	struct {
		uint32_t code;
		char message[sizeof(failure->message)];
	} result = { 0 };
	if (failed) {
		result.code = (uint32_t)failure->code;
		memcpy(result.message, failure->message, strlen(failure->message));
	}

	struct error ignored;
	(void)frame_send(tree->socket, FILE_TREE_RESULT, &result,
			 sizeof(result.code) + strlen(result.message), &ignored);
}

static void skip_to_result(struct file_tree *tree)
{
	uint64_t deadline = now_ns() + FAREWELL_NS;
	struct error ignored;

	while (!tree->peer_done && now_ns() < deadline &&
	       frame_receive(tree->socket, &tree->frame, AGENT_MAX_PAYLOAD, deadline, &ignored) ==
		       0)
		tree->peer_done = tree->frame.type == FILE_TREE_RESULT;
}

int file_tree_finish(struct file_tree *tree, int result)
{
	send_result(tree, result < 0);

	if (result < 0) {
		skip_to_result(tree);
	} else if (!tree->peer_done) {
		result = file_tree_next(tree);
		if (!tree->peer_done)
			result = file_tree_protocol_error(tree, "an unexpected message");
	}

	if (result < 0)
		mask_control_characters(tree->err->message);
	frame_free(&tree->frame);
	return result;
}
