/* Which sandbox a request is for, and whether it may reach that. */
#include <nettle/base64.h>
#include <nettle/hmac.h>
#include <nettle/memops.h>

#include "sandbox/e2b/parts.h"
#include "sandbox/model/interpreter.h"

#define ID_LENGTH 12
#define SIGNATURE_PREFIX "v1_"

struct sandbox_token e2b_token(const char *id, const char *purpose)
{
	auto_free char *text = text_format("%s %s", purpose, id);
	struct sandbox_token token = { "" };
	struct hmac_sha256_ctx hmac;
	uint8_t digest[sizeof(token.text) / 2];

	hmac_sha256_set_key(&hmac, strlen(state_secret()), (const uint8_t *)state_secret());
	hmac_sha256_update(&hmac, strlen(text), (const uint8_t *)text);
	hmac_sha256_digest(&hmac, sizeof(digest), digest);
	base16_encode_update(token.text, sizeof(digest), digest);
	return token;
}

static bool is_same(const char *given, const char *wanted)
{
	return given && strlen(given) == strlen(wanted) &&
	       memeql_sec(given, wanted, strlen(wanted));
}

/* By a host name of the form PORT-ID.DOMAIN, or else by two headers. */
uint16_t e2b_addressee(const struct request *request, char id[static NAME_SIZE])
{
	const char *named = http_header(request, "E2b-Sandbox-Id");
	char *rest;
	unsigned long port = strtoul(http_header(request, "Host") ?: "", &rest, 10);

	if (port && rest[0] == '-' && strspn(rest + 1, "0123456789abcdef") == ID_LENGTH &&
	    rest[ID_LENGTH + 1] == '.') {
		(void)snprintf(id, NAME_SIZE, "%.*s", ID_LENGTH, rest + 1);
	} else if (named) {
		(void)snprintf(id, NAME_SIZE, "%s", named);
		port = strtoul(http_header(request, "E2b-Sandbox-Port") ?: "", NULL, 10)
			       ?: ENVD_PORT;
	} else {
		return 0;
	}
	return port <= UINT16_MAX ? (uint16_t)port : 0;
}

static bool is_signed_for(struct request *request, const char *id)
{
	const char *expiry = e2b_query(request, "signature_expiration");
	auto_free char *text =
		text_format("%s:%s:%s:%s%s%s", e2b_query(request, "path"),
			    strcmp(request->method, "GET") == 0 ? "read" : "write",
			    e2b_query(request, "username"), e2b_token(id, "envd").text,
			    expiry[0] ? ":" : "", expiry);
	char signature[64] = SIGNATURE_PREFIX;
	uint8_t digest[SHA256_DIGEST_SIZE];
	struct sha256_ctx hash;

	sha256_init(&hash);
	sha256_update(&hash, strlen(text), (const uint8_t *)text);
	sha256_digest(&hash, sizeof(digest), digest);
	base64_encode_raw(signature + strlen(SIGNATURE_PREFIX), sizeof(digest), digest);
	*strchrnul(signature, '=') = '\0';
	return is_same(e2b_query(request, "signature"), signature);
}

/* Such a URL need not name its sandbox. */
static int enter_by_signature(struct request *request, const char *id, struct error *err)
{
	auto_records struct lease **all = leases_of(NULL, NULL);
	const char *expiry = e2b_query(request, "signature_expiration");

	for (struct lease **each = all; *each && !request->lease; each++)
		if ((!id[0] || strcmp(id, (*each)->id) == 0) && is_signed_for(request, (*each)->id))
			request->lease = record_ref(*each);
	if (!request->lease)
		return error_set(err, EKEYREJECTED, "invalid signature, or its sandbox has gone");
	if (expiry[0] && strtoll(expiry, NULL, 10) < date_ms() / 1000)
		return error_set(err, EKEYREJECTED, "signature is already expired");
	return 0;
}

static bool has_token(const struct request *request, const char *header, const char *purpose)
{
	return is_same(http_header(request, header), e2b_token(request->lease->id, purpose).text);
}

/* The SDKs send the interpreter either token. */
static int enter_by_token(struct request *request, const char *id, uint16_t port, struct error *err)
{
	if (!(request->lease = leases_find(NULL, id, err))) {
		err->code = EHOSTDOWN;
		return error_result(err);
	}
	if (has_token(request, "X-Access-Token", "envd"))
		return 0;
	if (port == ENVD_PORT)
		return error_set(err, EKEYREJECTED,
				 "the sandbox's token is needed: send \"X-Access-Token: TOKEN\"");
	if (has_token(request, "E2B-Traffic-Access-Token", "traffic") ||
	    (request->lease->is_public && port != INTERPRETER_PORT))
		return 0;
	return error_set(err, EACCES,
			 "the sandbox's ports are not public: send its E2B-Traffic-Access-Token");
}

/* In the query, or in basic authentication. */
static int note_user(struct request *request, struct error *err)
{
	const char *header = http_header(request, "Authorization") ?: "";
	auto_json json_t *basic =
		json_pack("{ss ss?}", "encoding", "base64", "text",
			  starts_with(header, "Basic ") ? header + strlen("Basic ") : "");
	auto_bytes struct bytes pair = { 0 };

	if (bytes_decode(&pair, basic, "text", err) < 0)
		return error_wrap(err, "Authorization");
	const char *name = pair.size ? pair.data : e2b_query(request, "username");
	size_t length = strcspn(name, ":");
	if (length && json_object_set_new(request->params, "user", json_stringn(name, length)) < 0)
		return error_set(err, EINVAL, "the user's name is not UTF-8");
	return 0;
}

int e2b_enter(struct request *request, const char *id, uint16_t port, struct error *err)
{
	bool is_signed = port == ENVD_PORT && starts_with(request->target, "/files?") &&
			 e2b_query(request, "signature")[0];

	if ((is_signed ? enter_by_signature(request, id, err)
		       : enter_by_token(request, id, port, err)) < 0 ||
	    http_admit(request, NULL, request->lease->tenant, err) < 0 ||
	    (port == ENVD_PORT && note_user(request, err) < 0))
		return error_result(err);
	if (request->lease->left_ms && !request->lease->resumes_itself)
		return error_set(err, EHOSTDOWN, "it is paused; connect to it");
	return leases_end_pause(&request->lease, err);
}
