/* An HTTP reply from a guest, which is untrusted, parsed as it comes. */
#pragma once

#include <http_parser.h>

#include "sandbox/bytes.h"

/* Does not move once it has been initialised. */
struct reply {
	unsigned status; /* 0 until the headers are complete. Interim replies are skipped. */
	uint64_t size;	 /* Of the whole body, or UINT64_MAX if that is not known. */
	/* What has come of the body, for the caller to take out. After a 101, whatever follows. */
	struct bytes body;
	bool is_complete;

	http_parser parser;
	bool has_no_body;
	struct bytes headers; /* Each name and each value ends with a NUL. */
	bool is_in_value;
};

void reply_init(struct reply *reply, bool answers_head);
void reply_free(struct reply *reply);

/* A `size` of 0 says that the guest has closed. */
int reply_feed(struct reply *reply, const char *data, size_t size, struct error *err);

/* Moves on from *name, which is NULL at first. */
bool reply_next_header(const struct reply *reply, const char **name, const char **value);
const char *reply_header(const struct reply *reply, const char *wanted);
