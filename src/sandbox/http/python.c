#include "sandbox/http/python.h"

#include "sandbox/model/interpreter.h"

int python_pass(struct request *request, const char *target, json_t *body, bool may_start,
		struct error *err)
{
	auto_json json_t *whole = json_copy(body) ?: json_object();
	json_t *env = json_copy(request->lease->profile.env) ?: json_object();

	json_object_update(env, json_object_get(body, "env_vars"));
	json_object_set_new(whole, "env_vars", env);
	auto_free char *text = allocated(json_dumps(whole, JSON_COMPACT));
	auto_free char *message = text_format("%s %s HTTP/1.0\r\nContent-Length: %zu\r\n\r\n%s",
					      request->method, target, strlen(text), text);

	int result = proxy_pass(request, INTERPRETER_PORT, message, err);
	if (result != -ENOTCONN)
		return result;
	if (!may_start)
		return error_set(err, ENOENT, "the sandbox has no interpreter yet");
	return interpreter_start(request->lease, err)
		       ?: proxy_pass(request, INTERPRETER_PORT, message, err);
}
