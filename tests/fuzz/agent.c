/* What a lying agent sends: as the answer to a request, as a command's output, or as a copy. */
#include <fcntl.h>
#include <sys/stat.h>
#include <vmfork.h>

#include "daemon/vm/agent_client.h"
#include "fuzz.h"
#include "wire/file_tree.h"

/* A byte of type and a piece for each frame. Type 255 stands for the piece alone, as it is. */
static void send_frames(int socket, struct input input)
{
	auto_free char *bytes = NULL;
	size_t size;
	FILE *stream = open_memstream(&bytes, &size);

	while (input.size) {
		struct agent_frame_header header = { .type = take_number(&input, 1) };
		struct input payload = take_piece(&input);
		header.size = payload.size;
		if (header.type != UINT8_MAX)
			fwrite(&header, sizeof(header), 1, stream);
		fwrite(payload.data, 1, payload.size, stream);
	}
	fclose(stream);
	send(socket, bytes, size, MSG_DONTWAIT);
	shutdown(socket, SHUT_WR);
}

static void read_answers(int socket)
{
	struct error err;
	int status = 125;

	while (accepted(agent_await(socket, 1, &status, &err), &err) || err.code == ENOEXEC)
		require(status >= 125 && status <= 127);
}

static void read_output(int socket)
{
	struct vmfork_stream *stream;
	const void *data;
	size_t size;
	int event;

	require(vmfork_stream_open(dup(socket), &stream, NULL) == 0);
	vmfork_stream_write(stream, "input", 5);
	while ((event = vmfork_stream_read(stream, &data, &size, NULL)) >= 0 &&
	       event != VMFORK_STREAM_EXIT)
		require(event == VMFORK_STREAM_AGAIN || (size > 0 && size <= AGENT_MAX_PAYLOAD));
	require(vmfork_stream_exit_status(stream) <= UINT8_MAX);
	vmfork_stream_close(stream);
}

static int remove_entry(void *context, const char *name, struct error *err)
{
	int parent = *(int *)context;
	struct stat status;

	require(fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0);
	require(!(status.st_mode & (S_ISUID | S_ISGID)));
	if (S_ISDIR(status.st_mode)) {
		fchmodat(parent, name, S_IRWXU, 0);
		auto_fd int dir = openat(parent, name, O_DIRECTORY | O_CLOEXEC);
		require(tree_for_each(dir, remove_entry, &dir, err) == 0);
	}
	require(unlinkat(parent, name, S_ISDIR(status.st_mode) ? AT_REMOVEDIR : 0) == 0);
	return 0;
}

static int remove_copy(void *context, const char *name, struct error *err)
{
	require(strcmp(name, "copy") == 0);
	return remove_entry(context, name, err);
}

/* Nothing may appear beside the destination. */
static void read_copy(int socket, bool into_directory, const char *source)
{
	auto_fd int dir = open(scratch_path(), O_DIRECTORY | O_CLOEXEC);
	struct error err;

	require(!into_directory || mkdirat(dir, "copy", S_IRWXU) == 0);
	accepted(file_tree_receive(socket, fd_path(dir, "copy").text, source, &err), &err);
	require(tree_for_each(dir, remove_copy, &dir, &err) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	uint8_t how = take_number(&input, 1);
	int ends[2];

	require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
	auto_fd int near = ends[0];
	auto_fd int guest = ends[1];
	send_frames(guest, input);

	if (how % 4 == 0)
		read_answers(near);
	else if (how % 4 == 1)
		read_output(near);
	else
		read_copy(near, how & 1, how & 4 ? "/a/." : "/a");
	return 0;
}
