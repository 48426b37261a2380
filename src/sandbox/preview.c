#include "sandbox/preview.h"

#include <nettle/base16.h>
#include <nettle/hmac.h>
#include <nettle/memops.h>

#include "sandbox/leases.h"
#include "sandbox/proxy.h"
#include "sandbox/routes.h"
#include "sandbox/state.h"

#define PATH_PREFIX "/preview/"

/* In hex digits: the sandbox's id, the port, the second at which it expires, and a signature. */
#define ID_LENGTH 12
#define PORT_LENGTH 4
#define TIME_LENGTH 10
#define SIGNED_LENGTH (ID_LENGTH + PORT_LENGTH + TIME_LENGTH)
#define SIGNATURE_SIZE 16
#define TOKEN_LENGTH (SIGNED_LENGTH + 2 * SIGNATURE_SIZE)

/* Writes the signature of the token's start after that. */
static void sign(char token[static TOKEN_LENGTH + 1])
{
	struct hmac_sha256_ctx hmac;
	uint8_t signature[SIGNATURE_SIZE];

	hmac_sha256_set_key(&hmac, strlen(state_secret()), (const uint8_t *)state_secret());
	hmac_sha256_update(&hmac, SIGNED_LENGTH, (const uint8_t *)token);
	hmac_sha256_digest(&hmac, sizeof(signature), signature);
	base16_encode_update(token + SIGNED_LENGTH, sizeof(signature), signature);
	token[TOKEN_LENGTH] = '\0';
}

static json_t *make_url(const struct request *request, const char *token)
{
	auto_bytes struct bytes url = { 0 };
	const char *pattern = settings.preview_url;

	if (pattern) {
		const char *place = strstr(pattern, PREVIEW_PLACEHOLDER);
		bytes_format(&url, "%.*s%s%s", (int)(place - pattern), pattern, token,
			     place + strlen(PREVIEW_PLACEHOLDER));
	} else {
		bytes_format(&url, "http://%s" PATH_PREFIX "%s",
			     http_header(request, "Host") ?: "localhost", token);
	}
	if (url.data[url.size - 1] != '/')
		bytes_add(&url, "/", 1);
	return json_printable(url.data);
}

int route_create_preview(struct request *request, struct error *err)
{
	auto_json json_t *lease = request_lease(request, err);
	if (!lease)
		return error_result(err);

	char token[TOKEN_LENGTH + 1];
	json_int_t expires_s = DIV_ROUND_UP(date_ms() + json_count(request->body, "ttl_ms"), 1000);
	(void)snprintf(token, sizeof(token), "%.*s%0*llx%0*llx", ID_LENGTH, json_text(lease, "id"),
		       PORT_LENGTH, json_count(request->body, "port"), TIME_LENGTH, expires_s);
	sign(token);
	return http_reply(request, 201,
			  json_pack("{so ss so}", "url", make_url(request, token), "token", token,
				    "expires", json_date(expires_s * 1000)));
}

static const char *token_in_host(const struct request *request)
{
	const char *host = http_header(request, "Host") ?: "";
	return strspn(host, "0123456789abcdef") == TOKEN_LENGTH && host[TOKEN_LENGTH] == '.' ? host
											     : NULL;
}

bool preview_is_meant(const struct request *request)
{
	return token_in_host(request) || starts_with(request->target, PATH_PREFIX);
}

static uint64_t read_hex(const char *digits, int length)
{
	char text[32];
	(void)snprintf(text, sizeof(text), "%.*s", length, digits);
	return strtoull(text, NULL, 16);
}

static int check_token(const char *given, size_t length, struct proxy_goal *goal, struct error *err)
{
	char token[TOKEN_LENGTH + 1];
	if (length == TOKEN_LENGTH) {
		memcpy(token, given, SIGNED_LENGTH);
		sign(token);
	}
	if (length != TOKEN_LENGTH || !memeql_sec(token, given, TOKEN_LENGTH))
		return error_set(err, EACCES,
				 "this is not a preview's address: check its spelling");

	json_int_t left_ms =
		1000 * (json_int_t)read_hex(token + ID_LENGTH + PORT_LENGTH, TIME_LENGTH) -
		date_ms();
	if (left_ms <= 0)
		return error_set(err, EKEYEXPIRED, "the preview has expired: ask for another");

	(void)snprintf(goal->vm, sizeof(goal->vm), "%.*s", ID_LENGTH, token);
	goal->port = (uint16_t)read_hex(token + ID_LENGTH, PORT_LENGTH);
	goal->deadline = now_ns() + (uint64_t)left_ms * NS_PER_MS;
	return 0;
}

int preview_admit(struct request *request, struct error *err)
{
	const char *token = token_in_host(request);
	size_t length = TOKEN_LENGTH;
	struct proxy_goal goal = { 0 };

	if (!token) {
		token = request->target + strlen(PATH_PREFIX);
		length = strcspn(token, "/?");
		goal.prefix_length = strlen(PATH_PREFIX) + length;
	}
	if (check_token(token, length, &goal, err) < 0)
		return error_result(err);

	struct tenant tenant;
	auto_json json_t *lease = leases_find(NULL, goal.vm, err);
	if (!lease)
		return error_result(err);
	if (!tenants_find_by_name(json_text(lease, "tenant"), &tenant))
		return error_set(err, EACCES, "the preview's owner no longer has a token");
	if (quota_take(&tenant, QUOTA_REQUESTS, 1, err) < 0)
		return error_result(err);
	request->tenant = tenant;
	proxy_route(request, &goal);
	return 0;
}
