#include "net/firewall.h"

#include <arpa/inet.h>
#include <search.h>

#include "base/log.h"
#include "base/thread.h"
#include "base/util.h"
#include "net/conntrack.h"
#include "net/host_rules.h"
#include "net/hub_rules.h"
#include "net/nft.h"
#include "net/nft_watch.h"
#include "net/seal.h"

/* An element of one of the sets and maps in host_rules.h or hub_rules.h, as nft spells it. */
struct element {
	const char *set;
	char key[48];
	char value[32]; /* With its colon, or empty in a set. */
};

static struct {
	uint32_t group;
	char table[32];
	struct nft_ctx *nft; /* NULL if `nft_failure` says why. */
	struct error nft_failure;

	/* Held through each transaction, so that the host's table changes in step with this. */
	pthread_mutex_t lock;
	bool installed; /* The table should be on the host. */
	bool recovering;
	void *elements; /* A tsearch(3) tree of all that the table should hold. */
} firewall = { .lock = PTHREAD_MUTEX_INITIALIZER };

/* The record of elements. All under the lock. */

static int compare(const void *left, const void *right)
{
	const struct element *a = left, *b = right;
	return strcmp(a->set, b->set) ?: strcmp(a->key, b->key);
}

static bool is_recorded(const struct element *element)
{
	return tfind(element, &firewall.elements, compare);
}

static int record(const struct element *element, struct error *err)
{
	if (is_recorded(element))
		return 0;
	struct element *copy = malloc(sizeof(*copy));
	if (copy) {
		*copy = *element;
		if (tsearch(copy, &firewall.elements, compare))
			return 0;
	}
	free(copy);
	return error_set(err, ENOMEM, "out of memory");
}

/* Returns whether it was recorded. */
static bool forget(const struct element *element)
{
	void **found = (void **)tfind(element, &firewall.elements, compare);
	if (!found)
		return false;
	void *copy = *found;
	tdelete(element, &firewall.elements, compare);
	free(copy);
	return true;
}

/* Transactions. All under the lock. */

static void write_element(FILE *script, const char *verb, const struct element *element)
{
	(void)fprintf(script, "%s element ip %s %s { %s%s }\n", verb, firewall.table, element->set,
		      element->key, element->value);
}

static void write_node(const void *node, VISIT visit, void *script)
{
	if (visit == postorder || visit == leaf)
		write_element(script, "add", *(const struct element *const *)node);
}

/* Closes the script, and runs it unless the daemon is recovering. */
static int run(struct nft_script *script, struct error *err)
{
	auto_free char *text = nft_script_close(script, err);
	if (!text)
		return error_result(err);
	if (firewall.recovering || !text[0])
		return 0;
	if (firewall.nft)
		return nft_run(firewall.nft, text, err);
	*err = firewall.nft_failure;
	return error_result(err);
}

/* Makes the host's table match the record, whatever state it is in. */
static int rewrite(struct error *err)
{
	struct nft_script script;
	if (nft_script_open(&script, err) < 0)
		return error_result(err);

	/* Deleting a table that is not there is an error, so it is added first. */
	(void)fprintf(script.file, "add table ip %1$s\ndelete table ip %1$s\n", firewall.table);
	if (firewall.installed) {
		(netns_is_rootless() ? hub_rules_write : host_rules_write)(
			script.file, firewall.table, firewall.group);
		twalk_r(firewall.elements, write_node, script.file);
	}
	return run(&script, err) < 0 ? error_wrap(err, "setting up the host's firewall") : 0;
}

/* A script fails if the table has just been damaged, and the watch has not repaired it yet. */
static int run_or_rewrite(struct nft_script *script, struct error *err)
{
	return run(script, err) == 0 ? 0 : rewrite(err);
}

static int add_elements(const struct element *elements, size_t count, struct error *err)
{
	struct nft_script script;
	int result = 0;

	for (size_t i = 0; result == 0 && i < count; i++)
		result = record(&elements[i], err);
	if (result == 0)
		result = nft_script_open(&script, err);
	for (size_t i = 0; result == 0 && i < count; i++)
		write_element(script.file, "add", &elements[i]);
	if (result == 0)
		result = run_or_rewrite(&script, err);
	for (size_t i = 0; result < 0 && i < count; i++)
		forget(&elements[i]);
	return result;
}

/* They leave the record even on failure. The list may repeat one. */
static int delete_elements(const struct element *elements, size_t count, struct error *err)
{
	struct nft_script script;
	int result = nft_script_open(&script, err);

	for (size_t i = 0; i < count; i++)
		if (forget(&elements[i]) && result == 0)
			write_element(script.file, "delete", &elements[i]);
	return result < 0 ? result : run_or_rewrite(&script, err);
}

/* The rest take the lock. */

static int change(const struct element *elements, size_t count, bool add, struct error *err)
{
	hold(&firewall.lock);
	return (add ? add_elements : delete_elements)(elements, count, err);
}

/* Without its value. */
static struct element port_element(struct port port)
{
	struct element element = { port.address ? "ports" : "wildcard_ports" };
	(void)snprintf(element.key, sizeof(element.key), "%.15s%s%s . %u",
		       port.address ? address_text(port.address).text : "",
		       port.address ? " . " : "", protocol_name(port.protocol), port.host);
	return element;
}

/* Returns two for each port, or NULL. */
static struct element *port_elements(uint32_t address, const struct port *ports, size_t count,
				     struct error *err)
{
	struct address_text vm = address_text(address);
	struct element *elements = calloc(2 * count + 1, sizeof(*elements));
	if (!elements)
		error_format_errno(err, "publishing ports");

	for (size_t i = 0; elements && i < count; i++) {
		struct element *way = &elements[2 * i], *published = way + 1;

		*way = port_element(ports[i]);
		(void)snprintf(way->value, sizeof(way->value), " : %.15s . %u", vm.text,
			       ports[i].guest);
		published->set = "published";
		(void)snprintf(published->key, sizeof(published->key), "%.15s . %s . %u", vm.text,
			       protocol_name(ports[i].protocol), ports[i].host);
	}
	return elements;
}

int firewall_publish(uint32_t address, const struct port *ports, size_t count, bool publish,
		     struct error *err)
{
	if (netns_is_rootless())
		return 0;
	auto_free struct element *elements = port_elements(address, ports, count, err);
	return elements ? change(elements, 2 * count, publish, err) : error_result(err);
}

int firewall_move(uint32_t from, uint32_t to, const struct port *ports, size_t count,
		  struct error *err)
{
	if (netns_is_rootless())
		return 0;
	auto_free struct element *old = port_elements(from, ports, count, err);
	auto_free struct element *new = port_elements(to, ports, count, err);
	if (!old || !new)
		return error_result(err);

	hold(&firewall.lock);
	for (size_t i = 0; i < 2 * count; i++) {
		forget(&old[i]);
		if (record(&new[i], err) < 0)
			return error_result(err);
	}
	return rewrite(err);
}

static struct element address_element(const char *map, uint32_t key, uint32_t value)
{
	struct element element = { map };
	copy_text(element.key, address_text(key).text);
	(void)snprintf(element.value, sizeof(element.value), " : %.15s", address_text(value).text);
	return element;
}

static int join_in_hub(uint32_t address, uint32_t tag, bool join, struct error *err)
{
	uint32_t stack = tag & IN_CLASSC_NET;
	uint32_t private = ntohl(inet_addr(PRIVATE_FIRST)) + (tag & IN_CLASSC_HOST);
	struct element elements[] = { address_element("stacks", address, 0),
				      address_element("members", 0, address),
				      address_element("sources", address, private) };

	(void)snprintf(elements[0].value, sizeof(elements[0].value), " : %u", stack);
	(void)snprintf(elements[1].key, sizeof(elements[1].key), "%u . %.15s", stack,
		       address_text(private).text);
	return change(elements, ARRAY_SIZE(elements), join, err);
}

int firewall_join(uint32_t address, uint32_t tag, bool join, struct error *err)
{
	if (netns_is_rootless())
		return join_in_hub(address, tag, join, err);
	struct element elements[] = { address_element("members", tag, address),
				      address_element("tags", address, tag) };
	return change(elements, ARRAY_SIZE(elements), join, err);
}

static bool is_published(struct port port)
{
	struct element exact = port_element(port);
	port.address = 0;
	struct element wildcard = port_element(port);

	hold(&firewall.lock);
	return is_recorded(&exact) || is_recorded(&wildcard);
}

/* Also removes a restored copy of a table that is no longer needed, which would take host ports. */
static int repair(bool is_retry)
{
	struct error err;

	pthread_mutex_lock(&firewall.lock);
	bool needed = firewall.installed && !firewall.recovering;
	int result = rewrite(&err);
	pthread_mutex_unlock(&firewall.lock);
	if (!needed)
		return 0;

	if (result == 0) {
		conntrack_forget_unanswered(is_published);
		daemon_log("another program changed the nftables table ip %s; it has been restored",
			   firewall.table);
	} else if (!is_retry) {
		daemon_log("another program changed the nftables table ip %s; VMs' ports and NAT "
			   "are down: %s",
			   firewall.table, err.message);
	}
	return result;
}

void firewall_init(uint32_t group)
{
	uint32_t port;

	hold(&firewall.lock);
	firewall.group = group;
	(void)snprintf(firewall.table, sizeof(firewall.table), NFT_TABLE_PREFIX "%08x", group);
	struct nft_ctx *nft = nft_open(netns_hub(), &port, &firewall.nft_failure);
	if (nft && nft_watch_start(firewall.table, port, repair, &firewall.nft_failure) == 0)
		firewall.nft = nft;
	else
		nft_close(nft);
}

int firewall_install(struct error *err)
{
	hold(&firewall.lock);
	if (firewall.installed)
		return 0;
	firewall.installed = true;
	int result = rewrite(err);
	firewall.installed = result == 0;
	return result;
}

void firewall_remove(void)
{
	struct error ignored;

	hold(&firewall.lock);
	if (firewall.installed) {
		firewall.installed = false;
		rewrite(&ignored);
	}
}

void firewall_begin_recovery(void)
{
	hold(&firewall.lock);
	firewall.recovering = true;
}

int firewall_end_recovery(struct error *err)
{
	hold(&firewall.lock);
	firewall.recovering = false;
	if (rewrite(err) == 0 || !firewall.installed)
		return 0;
	firewall.installed = false; /* So that the next link tries again. */
	return error_result(err);
}

int firewall_check(struct error *err)
{
	struct nft_script script;

	hold(&firewall.lock);
	if (!firewall.installed)
		return 0;
	if (nft_script_open(&script, err) == 0) {
		(void)fprintf(script.file, "list chain ip %s unseal\n", firewall.table);
		if (run_or_rewrite(&script, err) == 0)
			return 0;
	}
	return error_wrap(err,
			  "VMs are confined, but have no ports or NAT until the nftables table ip "
			  "%s can be restored",
			  firewall.table);
}
