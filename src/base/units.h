/*
 * Numbers as people type them. A parser returns NULL on success, or a phrase that says what is
 * wrong with the text.
 */
#pragma once

#include <stdint.h>

/* 512m, 512MB, 512MiB, 1.5g or bare bytes. Units are binary, and the size is not zero. */
const char *parse_size(const char *text, uint64_t *bytes);
/* 500ms, 30s, 1.5m, 1h30m or bare seconds. Rounded up, because zero often means "for ever". */
const char *parse_duration(const char *text, uint64_t *milliseconds);
/* From 1 to INT32_MAX. */
const char *parse_count(const char *text, uint64_t *count);

struct size_text {
	char text[16];
};

struct size_text format_size(uint64_t bytes);
