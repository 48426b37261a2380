/* A command that is run to its end, with its output kept. */
#include <poll.h>

#include "base/io.h"
#include "base/util.h"
#include "lib/api.h"

#define GRACE_MS 10000

struct text {
	char *data;
	size_t size, capacity;
};

struct run {
	struct vmfork_stream *stream;
	const char *input;
	size_t input_size;
	struct text out, err;
	bool truncated;
	uint64_t deadline;
};

static void run_free(struct run *run)
{
	vmfork_stream_close(run->stream);
	free(run->out.data);
	free(run->err.data);
}

static bool keep(struct run *run, struct text *text, const void *data, size_t size)
{
	size_t kept = MIN(size, VMFORK_OUTPUT_LIMIT - text->size);

	run->truncated |= kept < size;
	if (text->size + kept >= text->capacity) {
		size_t capacity = MIN(2 * (text->size + kept), VMFORK_OUTPUT_LIMIT) + 1;
		char *grown = realloc(text->data, capacity);
		if (!grown)
			return false;
		*text = (struct text){ grown, text->size, capacity };
	}
	*(char *)mempcpy(text->data + text->size, data, kept) = '\0';
	text->size += kept;
	return true;
}

static void feed(struct run *run)
{
	size_t taken =
		run->input_size ? vmfork_stream_write(run->stream, run->input, run->input_size) : 0;
	if (taken == 0)
		return;
	run->input += taken;
	run->input_size -= taken;
	if (run->input_size == 0)
		vmfork_stream_end_input(run->stream);
}

static int follow(struct run *run, struct vmfork_error **error)
{
	while (now_ns() < run->deadline) {
		const void *data;
		size_t size;
		int kind = vmfork_stream_read(run->stream, &data, &size, error);
		if (kind < 0 || kind == VMFORK_STREAM_EXIT)
			return MIN(kind, 0);

		feed(run);
		if (kind == VMFORK_STREAM_AGAIN)
			(void)wait_for(vmfork_stream_fd(run->stream),
				       (short)vmfork_stream_events(run->stream), run->deadline);
		else if (kind != VMFORK_STREAM_DETACHED &&
			 !keep(run, kind == VMFORK_STREAM_STDOUT ? &run->out : &run->err, data,
			       size))
			return error_raise(error, ENOMEM, "out of memory");
	}
	return error_raise(error, ETIMEDOUT, "the guest has not ended the command at its timeout");
}

int vmfork_exec_wait(struct vmfork_store *store, const char *vm, const char *const *command,
		     const struct vmfork_exec_options *options, const void *input,
		     size_t input_size, struct vmfork_output **output, struct vmfork_error **error)
{
	__attribute__((cleanup(run_free))) struct run run = { NULL, input, input_size };
	struct vmfork_exec_options ours;
	struct vmfork_result *started;
	struct error err;

	if (options_import(&ours, sizeof(ours), options, VMFORK_EXEC_STDIN | VMFORK_EXEC_TTY,
			   &err) < 0)
		return error_export(&err, error);
	ours.size = sizeof(ours);
	ours.flags = (ours.flags & VMFORK_EXEC_TTY) | (input_size ? VMFORK_EXEC_STDIN : 0);
	int status = vmfork_exec(store, vm, command, &ours, &started, error);
	if (status < 0)
		return status;
	run.deadline =
		ours.timeout_ms ? now_ns() + (ours.timeout_ms + GRACE_MS) * NS_PER_MS : UINT64_MAX;
	status = vmfork_stream_open(vmfork_result_take_fd(started), &run.stream, error);
	vmfork_result_free(started);
	if (status < 0 || (status = follow(&run, error)) < 0)
		return status;

	struct vmfork_output *made = keep(&run, &run.out, "", 0) && keep(&run, &run.err, "", 0)
					     ? malloc(sizeof(*made))
					     : NULL;
	if (!made)
		return error_raise(error, ENOMEM, "out of memory");
	*made = (struct vmfork_output){ vmfork_stream_exit_status(run.stream),
					vmfork_stream_timed_out(run.stream),
					run.truncated,
					take_ptr(run.out.data),
					take_ptr(run.err.data),
					run.out.size,
					run.err.size };
	*output = made;
	return 0;
}

void vmfork_output_free(struct vmfork_output *output)
{
	if (!output)
		return;
	free(output->out);
	free(output->err);
	free(output);
}
