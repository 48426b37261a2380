/* SHA-256 digests as OCI images write them. A program that includes this must link with Nettle. */
#pragma once

#include <nettle/base16.h>
#include <nettle/sha2.h>
#include <string.h>

#define SHA256_PREFIX "sha256:"

struct sha256_text {
	char text[2 * SHA256_DIGEST_SIZE + 1];
};

static inline struct sha256_text sha256_finish(struct sha256_ctx *hash)
{
	uint8_t digest[SHA256_DIGEST_SIZE];
	struct sha256_text hex = { "" };
	sha256_digest(hash, sizeof(digest), digest);
	base16_encode_update(hex.text, sizeof(digest), digest);
	return hex;
}

static inline struct sha256_text sha256_of(const void *bytes, size_t size)
{
	struct sha256_ctx hash;
	sha256_init(&hash);
	sha256_update(&hash, size, bytes);
	return sha256_finish(&hash);
}

/* The hex digits of "sha256:HEX", or NULL if `digest` is anything else. */
static inline const char *sha256_hex(const char *digest)
{
	if (!digest || strncmp(digest, SHA256_PREFIX, strlen(SHA256_PREFIX)) != 0)
		return NULL;
	const char *hex = digest + strlen(SHA256_PREFIX);
	size_t length = strspn(hex, "0123456789abcdef");
	return length == 2 * SHA256_DIGEST_SIZE && !hex[length] ? hex : NULL;
}
