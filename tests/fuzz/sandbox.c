/* What tenants and guests send to vmfork-sandboxd: bodies, Dockerfiles, HTTP replies and output. */
#include "fuzz.h"
#include "sandbox/dockerfile/dockerfile.h"
#include "sandbox/http/reply.h"
#include "sandbox/openapi.h"
#include "sandbox/util/formats.h"

static const struct field *const template_fields = OPENAPI_BODY_create_template;

static void take_template(json_t *given)
{
	auto_json json_t *spec = given;
	struct error err;

	if (!accepted(schema_check(template_fields, spec, "field", &err), &err) ||
	    !json_object_get(spec, "dockerfile"))
		return;

	auto_json json_t *process = json_pack("{s{}}", "env");
	json_decref(dockerfile_parse(spec, &err));
	auto_json json_t *steps = dockerfile_plan(spec, NULL, process, &err);
	require(steps || err.message[0]);
}

static void take_reply(struct input input)
{
	struct reply reply;
	struct error err;

	reply_init(&reply, take_number(&input, 1) & 1);
	for (size_t step = 1 + take_number(&input, 1); !reply.is_complete;) {
		struct input piece = take(&input, step);
		if (!accepted(reply_feed(&reply, (const char *)piece.data, piece.size, &err), &err))
			break;
	}
	for (const char *name = NULL, *value;
	     reply.status && reply_next_header(&reply, &name, &value);)
		require(!strpbrk(name, "\r\n"));
	reply_free(&reply);
}

static void take_output(struct input input)
{
	auto_bytes struct bytes output = { 0 };

	while (input.size) {
		struct input piece = take_piece(&input);
		bytes_add(&output, piece.data, piece.size);
		auto_json json_t *text = bytes_encode(&output, false, input.size);
		auto_json json_t *checked =
			json_stringn(json_string_value(text), json_string_length(text));
		require(checked && output.size < (input.size ? 4U : 1U));
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	take_template(json_loadb((const char *)data, size, JSON_ALLOW_NUL, NULL));
	take_template(json_pack("{ss% s[{ss ss} {ss ss}]}", "dockerfile", data, size, "context",
				"path", "a/b", "content", "", "path", "c", "content", ""));
	take_reply((struct input){ data, size });
	take_output((struct input){ data, size });
	return 0;
}
