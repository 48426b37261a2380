#include "sandbox/util/helper.h"

#define MAX_GATHERED (32 * MIB)
#define ANSWER_NS (300 * NS_PER_S)
#define STATUS_NOT_FOUND 127

void helper_close(struct helper *helper)
{
	channel_close(&helper->channel);
	frame_free(&helper->frame);
	bytes_free(&helper->received);
}

static void add_field(json_t *command, const char *key, const json_t *value)
{
	for (size_t i = 0; i < json_array_size(value); i++)
		json_array_append_new(command, json_sprintf("%s=%s", key, json_text_at(value, i)));
	if (json_is_string(value))
		json_array_append_new(command,
				      json_sprintf("%s=%s", key, json_string_value(value)));
	else if (json_is_integer(value) || json_is_true(value))
		json_array_append_new(
			command, json_sprintf("%s=%lld", key,
					      json_is_true(value) ? 1 : json_integer_value(value)));
}

/* It starts in /, since the user may have no right to the VM's own directory. */
int helper_open(struct helper *helper, struct helper_call call, struct error *err)
{
	auto_json json_t *fields = call.fields, *more = call.more;
	json_t *command = json_pack("[ss]", HELPER_COMMAND, call.verb), *value;
	const char *key;

	json_object_foreach (fields, key, value)
		add_field(command, key, value);
	struct call exec = { "vm.exec",
			     json_pack("{ss so ss* ss sb}", "vm", call.vm, "command", command,
				       "user", call.user, "workdir", "/", "stdin", true) };
	if (!exec.params)
		return error_set(err, EINVAL, "the user's name is not UTF-8");
	json_object_update(exec.params, more);
	int result = channel_open(&helper->channel, &exec, err);
	if (result == -ENOEXEC && exec.exit_status == STATUS_NOT_FOUND)
		return error_set(
			err, ENOTSUP,
			"the sandbox's agent is too old for this: build its template again");
	return result;
}

const char *helper_text(const struct helper *helper, const char *key)
{
	return frame_next(&helper->frame, key, NULL) ?: "";
}

json_int_t helper_number(const struct helper *helper, const char *key)
{
	return strtoll(helper_text(helper, key), NULL, 10);
}

/* A guest gets to choose only among the failures that a file can have. */
static int fail_as_told(const struct helper *helper, struct error *err)
{
	static const int known[] = { ENOENT, EACCES,  EPERM,	    EROFS,  EEXIST, EISDIR, ENOTDIR,
				     ELOOP,  ENOTSUP, ENAMETOOLONG, ENOSPC, EFBIG,  EBUSY };
	json_int_t told = helper_number(helper, "errno");
	int code = told == ENOTEMPTY || told == ETXTBSY ? EBUSY : EINVAL;

	for (size_t i = 0; i < ARRAY_SIZE(known); i++)
		code = known[i] == told ? known[i] : code;
	return error_set(err, code, "%s", helper_text(helper, "message"));
}

/* Takes in one piece of its output, or learns of its end. */
static int receive(struct helper *helper, struct error *err)
{
	struct bytes *received = &helper->received;
	const void *data;
	size_t size;
	int event = channel_next(&helper->channel, &data, &size, err);

	if (event == VMFORK_STREAM_STDOUT) {
		received->size -= helper->used;
		if (helper->used)
			memmove(received->data, received->data + helper->used, received->size);
		helper->used = 0;
		bytes_add(received, data, size);
	}
	helper->has_ended = event == VMFORK_STREAM_EXIT || event == VMFORK_STREAM_DETACHED;
	if (received->size > MAX_GATHERED)
		return error_set(err, EPROTO, "the sandbox's helper says more than it was asked");
	return MIN(event, 0);
}

int helper_next(struct helper *helper, struct error *err)
{
	struct agent_frame_header header = { 0 };

	for (;;) {
		size_t size = helper->received.size - helper->used;
		if (size >= sizeof(header))
			memcpy(&header, helper->received.data + helper->used, sizeof(header));
		if (size >= sizeof(header) &&
		    (header.size > HELPER_MAX_FRAME || !header.type || header.type > UINT8_MAX))
			return error_set(err, EPROTO, "the sandbox's helper makes no sense");
		if (size >= sizeof(header) + header.size)
			break;
		if (helper->has_ended &&
		    (size || vmfork_stream_exit_status(helper->channel.stream) > 0))
			return error_set(err, EPROTO, "the sandbox's helper was killed");
		if (helper->has_ended)
			return 0;
		if (receive(helper, err) < 0)
			return error_result(err);
	}

	struct bytes payload = { 0 };
	bytes_add(&payload, helper->received.data + helper->used + sizeof(header), header.size);
	helper->used += sizeof(header) + header.size;
	frame_free(&helper->frame);
	helper->frame = (struct frame){ header.type, header.size, payload.data };
	return header.type == HELPER_ERROR ? fail_as_told(helper, err) : (int)header.type;
}

ssize_t helper_next_data(struct helper *helper, const void **data, struct error *err)
{
	int type = helper_next(helper, err);
	*data = helper->frame.payload;
	return type <= 0 ? type : (ssize_t)helper->frame.size;
}

int helper_expect(struct helper *helper, int type, struct error *err)
{
	int next = helper_next(helper, err);
	if (next >= 0 && next != type)
		return error_set(err, EPROTO, "the sandbox's helper makes no sense");
	return MIN(next, 0);
}

int helper_finish(struct helper *helper, struct error *err)
{
	int type;

	helper->channel.after_input = INPUT_ENDS;
	helper->channel.deadline = now_ns() + ANSWER_NS;
	while ((type = helper_next(helper, err)) > 0)
		continue;
	return type;
}

static int send_frame(struct helper *helper, uint32_t type, const void *payload, size_t size,
		      struct error *err)
{
	struct channel *channel = &helper->channel;
	int result = 0;

	bytes_add(&channel->input, &(struct agent_frame_header){ type, (uint32_t)size },
		  sizeof(struct agent_frame_header));
	bytes_add(&channel->input, payload, size);
	channel->awaits_room = true;
	while (result == 0 && channel->input.size > 0 && !helper->has_ended)
		result = receive(helper, err);
	channel->awaits_room = false;
	if (result == 0 && channel->input.size > 0)
		return helper_finish(helper, err)
			       ?: error_set(err, EPROTO, "the sandbox's helper has ended");
	return result;
}

int helper_send_data(struct helper *helper, const void *data, size_t size, struct error *err)
{
	size_t done = 0;

	do {
		size_t piece = MIN(size - done, HELPER_CHUNK);
		if (send_frame(helper, HELPER_DATA, (const char *)data + done, piece, err) < 0)
			return error_result(err);
		done += piece;
	} while (done < size);
	return 0;
}

int helper_send_entry(struct helper *helper, struct frame *fields, struct error *err)
{
	int result = send_frame(helper, HELPER_ENTRY, fields->payload, fields->size, err);
	frame_free(fields);
	return result;
}

json_t *helper_gather(struct helper *helper, describe_fn *describe, struct error *err)
{
	auto_json json_t *list = json_array();
	size_t size = 0;
	int type;

	helper->channel.deadline = now_ns() + ANSWER_NS;
	while ((type = helper_next(helper, err)) > 0) {
		/* Each costs the service more than its size. */
		if ((size += helper->frame.size + 200) > MAX_GATHERED)
			return error_null(err, EFBIG,
					  "the list is over the limit of about 100,000");
		if (type != HELPER_READY)
			json_array_append_new(list, describe(helper));
	}
	return type < 0 ? NULL : take_ptr(list);
}

json_t *helper_ask(struct helper_call call, describe_fn *describe, struct error *err)
{
	auto_helper struct helper helper = NEW_HELPER;
	return helper_open(&helper, call, err) < 0 ? NULL : helper_gather(&helper, describe, err);
}

json_t *helper_ask_one(struct helper_call call, describe_fn *describe, struct error *err)
{
	auto_json json_t *list = helper_ask(call, describe, err);
	if (list && json_array_size(list) == 0)
		return error_null(err, EPROTO, "the sandbox's helper gave no answer");
	return json_incref(json_array_get(list, 0));
}

int helper_do(struct helper_call call, struct error *err)
{
	auto_helper struct helper helper = NEW_HELPER;
	return helper_open(&helper, call, err) ?: helper_finish(&helper, err);
}
