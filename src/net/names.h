/*
 * The names that a restricted VM may reach. Its name server looks up only those, and opens the
 * addresses in each answer before the guest has it. The VM's rules (link_rules.h) pass them only if
 * they are public. Any thread may call these.
 */
#pragma once

#include "net/link.h"

struct names;

/* Returns NULL if memory runs out. After names_close() it no longer uses `link`. */
struct names *names_new(const struct link *link);
void names_close(struct names *names);
void names_free(struct names *names);

/*
 * Takes the names of `policy`, whose rules the link has. Unless it `keeps_open` what the link has,
 * as for an adopted one, it closes all addresses but those that these names have lately had.
 */
int names_set(struct names *names, const struct link_policy *policy, bool keeps_open,
	      struct error *err);

bool names_allow(struct names *names, const char *name);

/* Opens the addresses in the DNS `answer` about `name`, if that is allowed. */
int names_open(struct names *names, const char *name, const uint8_t *answer, int size,
	       struct error *err);
