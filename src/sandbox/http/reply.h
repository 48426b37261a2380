/* Parses a guest's HTTP reply piece by piece. The guest is not trusted. */
#pragma once

#include <llhttp.h>

#include "sandbox/util/bytes.h"

/* It points to itself, so it must not be moved after reply_init(). */
struct reply {
	unsigned status; /* 0 until the headers are complete. Interim replies are skipped. */
	uint64_t size;	 /* Of the whole body, or UINT64_MAX if that is not known. */
	/* The body so far, for the caller to empty. After a 101, the new protocol's bytes. */
	struct bytes body;
	bool is_complete;

	llhttp_t parser;
	bool has_no_body;
	struct bytes headers; /* Each name and each value ends with a NUL. */
	bool is_in_value;
};

void reply_init(struct reply *reply, bool answers_head);
void reply_free(struct reply *reply);

/* A `size` of 0 means that the guest has closed the connection. */
int reply_feed(struct reply *reply, const char *data, size_t size, struct error *err);

/* Steps to the next header, and returns false after the last. Start with *name as NULL. */
bool reply_next_header(const struct reply *reply, const char **name, const char **value);
const char *reply_header(const struct reply *reply, const char *wanted);
