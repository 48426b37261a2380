#include "lib/result.h"

#include "base/util.h"
#include "wire/daemon_protocol.h"

struct vmfork_result {
	json_t *json;
	char *text;
	int fd;
};

static int errno_of(int rpc_code)
{
	static const struct rpc_error errors[] = { RPC_ERRORS };
	for (size_t i = 0; i < ARRAY_SIZE(errors); i++)
		if (errors[i].rpc_code == rpc_code)
			return errors[i].errno_code;
	return EIO;
}

static int parse_failure(json_t *reply, int *exit_status, struct error *err)
{
	int code;
	const char *message;
	json_t *data = NULL;
	if (json_unpack(reply, "{s{si ss s?o}}", "error", "code", &code, "message", &message,
			"data", &data) < 0)
		return error_set(err, EPROTO, "vmforkd's answer has neither a result nor an error");

	json_int_t status = json_integer_value(json_object_get(data, "exit_status"));
	if (status == 126 || status == 127)
		*exit_status = (int)status;
	return error_set(err, errno_of(code), "%s", message);
}

int result_make(json_t *json, int fd, struct vmfork_result **result, struct error *err)
{
	auto_fd int passed = fd;
	/* At the default of 17 digits, 0.1 would come out as 0.10000000000000001. */
	auto_free char *text = json_dumps(json, JSON_COMPACT | JSON_REAL_PRECISION(15));
	struct vmfork_result *made = text ? malloc(sizeof(*made)) : NULL;
	if (!made)
		return error_set(err, ENOMEM, "out of memory");
	*made = (struct vmfork_result){ json_incref(json), take_ptr(text), take_fd(&passed) };
	*result = made;
	return 0;
}

int result_parse(const char *line, size_t length, int fd, struct vmfork_result **result,
		 int *exit_status, struct error *err)
{
	auto_fd int passed = fd;
	json_error_t problem;
	auto_json json_t *reply = json_loadb(line, length, JSON_ALLOW_NUL, &problem);
	if (!reply)
		return error_set(err, EPROTO, "vmforkd's answer is not JSON: %s", problem.text);
	json_t *json = json_object_get(reply, "result");
	if (!json_is_object(json))
		return parse_failure(reply, exit_status, err);

	return result_make(json, take_fd(&passed), result, err);
}

json_t *result_object(const struct vmfork_result *result)
{
	return result->json;
}

const char *vmfork_result_json(const struct vmfork_result *result)
{
	return result->text;
}

const char *vmfork_result_string(const struct vmfork_result *result, const char *field)
{
	return json_string_value(json_object_get(result->json, field));
}

int vmfork_result_number(const struct vmfork_result *result, const char *field, int64_t *value)
{
	const json_t *json = json_object_get(result->json, field);
	if (!json_is_integer(json) && !json_is_boolean(json))
		return -ENOENT;
	*value = json_is_true(json) ? 1 : json_integer_value(json);
	return 0;
}

const char *vmfork_result_item(const struct vmfork_result *result, const char *field, size_t index)
{
	return json_string_value(json_array_get(json_object_get(result->json, field), index));
}

size_t vmfork_result_count(const struct vmfork_result *result, const char *field)
{
	return json_array_size(json_object_get(result->json, field));
}

int vmfork_result_object(const struct vmfork_result *result, const char *field, size_t index,
			 struct vmfork_result **item, struct vmfork_error **error)
{
	struct error err;
	const json_t *json = json_object_get(result->json, field);
	if (index > 0 || json_is_array(json))
		json = json_array_get(json, index);
	if (!json_is_object(json))
		return error_raise(error, ENOENT, "item %zu of %s is not an object", index, field);

	/* A copy, since the two results may go to different threads. */
	auto_json json_t *copy = json_deep_copy(json);
	return result_make(copy, -1, item, &err) < 0 ? error_export(&err, error) : 0;
}

const char *vmfork_result_warning(const struct vmfork_result *result, size_t index)
{
	return vmfork_result_item(result, "warnings", index);
}

int vmfork_result_take_fd(struct vmfork_result *result)
{
	return result->fd < 0 ? -EBADF : take_fd(&result->fd);
}

void vmfork_result_free(struct vmfork_result *result)
{
	if (!result)
		return;
	close_fd(&result->fd);
	json_decref(result->json);
	free(result->text);
	free(result);
}
