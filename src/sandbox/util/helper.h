/* Runs the helper of wire/helper_protocol.h in a guest, which is not trusted to follow that. */
#pragma once

#include "sandbox/util/channel.h"
#include "wire/frame.h"
#include "wire/helper_protocol.h"

struct helper {
	struct channel channel;
	struct frame frame; /* The last that helper_next() gave. */
	struct bytes received;
	size_t used;
	bool has_ended;
};

#define NEW_HELPER ((struct helper){ NEW_CHANNEL })

struct helper_call {
	const char *vm, *user; /* A NULL user is the VM's. */
	const char *verb;
	/* An object of texts, numbers, flags and lists of texts. The call takes this reference. */
	json_t *fields;
	json_t *more; /* Further parameters of vm.exec, or NULL. The call takes this too. */
};

void helper_close(struct helper *helper);
#define auto_helper __attribute__((cleanup(helper_close)))

/* Fails with ENOTSUP if the guest's agent is older than the helper. */
int helper_open(struct helper *helper, struct helper_call call, struct error *err);

/* Returns the type of the next frame, or 0 after the last. HELPER_ERROR becomes a failure. */
int helper_next(struct helper *helper, struct error *err);

/* Returns the size of the next HELPER_DATA, which is valid until the next call: 0 at the end. */
ssize_t helper_next_data(struct helper *helper, const void **data, struct error *err);

/* Fails unless the next frame is of that type. */
int helper_expect(struct helper *helper, int type, struct error *err);

/* Of the last frame, as text in any encoding, and as a number. A missing field is "", or 0. */
const char *helper_text(const struct helper *helper, const char *key);
json_int_t helper_number(const struct helper *helper, const char *key);

/* These wait until the guest has taken it. Data of size 0 ends a file. The last takes `fields`. */
int helper_send_data(struct helper *helper, const void *data, size_t size, struct error *err);
int helper_send_entry(struct helper *helper, struct frame *fields, struct error *err);

/* Ends its input, and waits for it to succeed. */
int helper_finish(struct helper *helper, struct error *err);

/* Describes the last frame. */
typedef json_t *describe_fn(const struct helper *helper);

/* Describes each frame but HELPER_READY, until it ends or detaches; or returns NULL. */
json_t *helper_gather(struct helper *helper, describe_fn *describe, struct error *err);

/* Opens a helper and gathers all its frames. helper_ask_one() returns the first, which must exist.
 */
json_t *helper_ask(struct helper_call call, describe_fn *describe, struct error *err);
json_t *helper_ask_one(struct helper_call call, describe_fn *describe, struct error *err);
int helper_do(struct helper_call call, struct error *err);
