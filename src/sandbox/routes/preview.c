/*
 * Previews: signed, expiring tokens that each lead to one port of one sandbox. A token fits in a
 * label of a host name, and comes there or after /preview/.
 */
#include <nettle/base16.h>
#include <nettle/hmac.h>
#include <nettle/memops.h>

#include "sandbox/routes/routes.h"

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
	const char *host = http_header(request, "Host") ?: "localhost";
	auto_free char *usual = text_format("http://%s" PATH_PREFIX PREVIEW_PLACEHOLDER, host);
	const char *pattern = settings.preview_url ?: usual;
	const char *place = strstr(pattern, PREVIEW_PLACEHOLDER);
	auto_free char *url = text_format("%.*s%s%s%s", (int)(place - pattern), pattern, token,
					  place + strlen(PREVIEW_PLACEHOLDER),
					  pattern[strlen(pattern) - 1] == '/' ? "" : "/");
	return json_printable(url);
}

int route_create_preview(struct request *request, struct error *err)
{
	(void)err;
	char token[TOKEN_LENGTH + 1];
	json_int_t expires_s = DIV_ROUND_UP(date_ms() + json_count(request->body, "ttl_ms"), 1000);
	(void)snprintf(token, sizeof(token), "%.*s%0*llx%0*llx", ID_LENGTH, request->lease->id,
		       PORT_LENGTH, json_count(request->body, "port"), TIME_LENGTH, expires_s);
	sign(token);
	return http_reply(request, 201,
			  json_pack("{so ss so}", "url", make_url(request, token), "token", token,
				    "expires", json_date(expires_s * 1000)));
}

static const char *token_in_host(const struct request *request)
{
	const char *host = http_header(request, "Host") ?: "";
	size_t digits = strspn(host, "0123456789abcdef");
	return digits == TOKEN_LENGTH && host[digits] == '.' ? host : NULL;
}

bool preview_is_meant(const struct request *request)
{
	return token_in_host(request) || starts_with(request->target, PATH_PREFIX);
}

static uint64_t read_hex(const char *digits, int length)
{
	auto_free char *text = text_format("%.*s", length, digits);
	return strtoull(text, NULL, 16);
}

static bool is_signed(const char *given)
{
	char token[TOKEN_LENGTH + 1];
	memcpy(token, given, SIGNED_LENGTH);
	sign(token);
	return memeql_sec(token, given, TOKEN_LENGTH);
}

int preview_admit(struct request *request, struct error *err)
{
	const char *in_host = token_in_host(request);
	const char *token = in_host ?: request->target + strlen(PATH_PREFIX);
	if ((!in_host && strcspn(token, "/?") != TOKEN_LENGTH) || !is_signed(token))
		return error_set(err, EACCES,
				 "this is not a preview's address: check its spelling");

	json_int_t expires_s = (json_int_t)read_hex(token + ID_LENGTH + PORT_LENGTH, TIME_LENGTH);
	json_int_t left_ms = 1000 * expires_s - date_ms();
	if (left_ms <= 0)
		return error_set(err, EKEYEXPIRED, "the preview has expired: ask for another");

	auto_free char *id = text_format("%.*s", ID_LENGTH, token);
	if (!(request->lease = leases_find(NULL, id, err)) ||
	    http_admit(request, NULL, request->lease->tenant, err) < 0 ||
	    leases_end_pause(&request->lease, err) < 0)
		return error_result(err);
	proxy_route(request, (uint16_t)read_hex(token + ID_LENGTH, PORT_LENGTH),
		    in_host ? 0 : strlen(PATH_PREFIX) + TOKEN_LENGTH,
		    now_ns() + (uint64_t)left_ms * NS_PER_MS);
	return 0;
}
