#include "net/names.h"

#include <arpa/nameser.h>
#include <netinet/in.h>

#include "base/thread.h"
#include "base/util.h"
#include "net/nft.h"

#define REMEMBERED 1024

struct names {
	pthread_mutex_t lock; /* Held through each change of the link's sets. */
	const struct link *link;
	struct destination *allowed; /* Each owns its name. */
	size_t count;
};

/* The latest answers to any guest. A clone goes on with addresses that its parent looked up. */
static struct {
	pthread_mutex_t lock;
	struct lookup {
		char *name;
		uint32_t address;
	} all[REMEMBERED];
	size_t next;
} lately = { PTHREAD_MUTEX_INITIALIZER };

static void remember(const char *name, uint32_t address)
{
	hold(&lately.lock);
	for (const struct lookup *each = lately.all; each < lately.all + REMEMBERED; each++)
		if (each->address == address && each->name && strcmp(each->name, name) == 0)
			return;
	struct lookup *oldest = &lately.all[lately.next++ % REMEMBERED];
	free(oldest->name);
	*oldest = (struct lookup){ strdup(name), address };
}

/* Returns whether any destination has the name. */
static bool write_openings(FILE *script, const struct names *names, const char *name,
			   uint32_t address)
{
	bool is_allowed = false;

	for (size_t i = 0; i < names->count; i++) {
		if (!destination_has_name(&names->allowed[i], name))
			continue;
		is_allowed = true;
		if (script)
			link_rules_write_opening(script, address, &names->allowed[i]);
	}
	return is_allowed;
}

static int run(const struct names *names, struct nft_script *script, struct error *err)
{
	auto_free char *text = nft_script_close(script, err);
	if (!text)
		return error_result(err);
	return text[0] && names->link ? link_run_rules(names->link, text, err) : 0;
}

static void clear(struct names *names)
{
	while (names->count)
		free((char *)names->allowed[--names->count].name);
	free(take_ptr(names->allowed));
}

static int copy_names(struct names *names, const struct link_policy *policy, struct error *err)
{
	names->allowed = calloc(policy->allowed_count + 1, sizeof(*names->allowed));
	for (size_t i = 0; names->allowed && i < policy->allowed_count; i++) {
		struct destination copy = policy->allowed[i];
		if (copy.name && !(copy.name = strndup(copy.name, copy.name_length)))
			break;
		if (copy.name)
			names->allowed[names->count++] = copy;
	}
	return names->allowed ? 0 : error_errno(err, "setting its network policy");
}

int names_set(struct names *names, const struct link_policy *policy, bool keeps_open,
	      struct error *err)
{
	struct nft_script script;

	hold(&names->lock);
	clear(names);
	if (!policy->is_restricted)
		return 0;
	if (copy_names(names, policy, err) < 0 || nft_script_open(&script, err) < 0)
		return error_result(err);
	if (!keeps_open)
		link_rules_write_closing(script.file);
	pthread_mutex_lock(&lately.lock);
	for (size_t i = 0; i < REMEMBERED && names->count; i++)
		if (lately.all[i].name)
			write_openings(script.file, names, lately.all[i].name,
				       lately.all[i].address);
	pthread_mutex_unlock(&lately.lock);
	return run(names, &script, err);
}

bool names_allow(struct names *names, const char *name)
{
	hold(&names->lock);
	return write_openings(NULL, names, name, 0);
}

/* The records may be those of a name for which this one is an alias. */
int names_open(struct names *names, const char *name, const uint8_t *answer, int size,
	       struct error *err)
{
	struct nft_script script;
	ns_msg message;
	ns_rr record;

	if (ns_initparse(answer, size, &message) < 0)
		return 0;
	hold(&names->lock);
	if (nft_script_open(&script, err) < 0)
		return error_result(err);
	for (int i = 0; ns_parserr(&message, ns_s_an, i, &record) == 0; i++) {
		if (ns_rr_type(record) != ns_t_a || ns_rr_rdlen(record) != NS_INADDRSZ)
			continue;
		uint32_t address = (uint32_t)ns_get32(ns_rr_rdata(record));
		if (write_openings(script.file, names, name, address))
			remember(name, address);
	}
	return run(names, &script, err);
}

struct names *names_new(const struct link *link)
{
	struct names *names = malloc(sizeof(*names));
	if (names)
		*names = (struct names){ PTHREAD_MUTEX_INITIALIZER, link };
	return names;
}

void names_close(struct names *names)
{
	hold(&names->lock);
	names->link = NULL;
	clear(names);
}

void names_free(struct names *names)
{
	free(names);
}
