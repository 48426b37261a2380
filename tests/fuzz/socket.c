/*
 * What a client sends, through the daemon's server and its checks of parameters. No method is run.
 * Every answer must be one line of JSON with an error that says something.
 */
#include "daemon/api/params.h"
#include "daemon/api/server.h"
#include "fuzz.h"

int __real_params_check(const char *method, json_t *params, struct error *err);
int __wrap_params_check(const char *method, json_t *params, struct error *err);

int __wrap_params_check(const char *method, json_t *params, struct error *err)
{
	if (accepted(__real_params_check(method, params, err), err))
		return error_set(err, ECANCELED, "the request is valid");
	return error_result(err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	int ends[2];

	json_object_seed(1);
	require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
	send(ends[0], data, size, MSG_DONTWAIT);
	shutdown(ends[0], SHUT_WR);
	server_add_client(ends[1]);

	auto_file FILE *answers = fdopen(ends[0], "r");
	auto_free char *line = NULL;
	for (size_t room = 0; getline(&line, &room, answers) > 0;) {
		auto_json json_t *answer = json_loads(line, 0, NULL);
		const char *message;
		require(json_unpack(answer, "{s{ss}}", "error", "message", &message) == 0);
		require(message[0]);
	}
	return 0;
}
