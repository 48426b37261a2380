#include "net/firewall.h"

#include <pthread.h>

#include "base/util.h"
#include "net/link.h"
#include "net/nft.h"
#include "wire/guest_network.h"

#define ANY_VM "\"" LINK_NAME_PREFIX "*\""

/* The private, shared, loopback, link-local, protocol, benchmarking and multicast ranges. */
#define NOT_PUBLIC                                                                                 \
	"0.0.0.0/8, 10.0.0.0/8, 100.64.0.0/10, 127.0.0.0/8, 169.254.0.0/16, 172.16.0.0/12, "       \
	"192.0.0.0/24, 192.168.0.0/16, 198.18.0.0/15, 224.0.0.0/3"

#define TRANSLATE_PORTS                                                                            \
	"  dnat ip to ip daddr . meta l4proto . th dport map @ports\n"                             \
	"  fib daddr type local dnat ip to meta l4proto . th dport map @wildcard_ports\n"

/*
 * Its arguments are the table's name and the store's device group.
 *
 * Policy goes by direction, not by state, so that a change holds for open connections too. A
 * refusal is answered, which is also how a clone learns that its original's connections are not
 * its own. The last rule covers a VM whose link went with its daemon: packets for its ports must
 * not follow the default route.
 *
 * A packet for a member of its sender's stack is readdressed before it is routed, with the mark on
 * loan for the stack's number. It is not tracked, and that alone lets it through.
 */
#define TABLE                                                                                      \
	"table ip %1$s {\n"                                                                        \
	"set not_public { type ipv4_addr; flags interval; elements = { " NOT_PUBLIC " } }\n"       \
	"map allowed { type ifname : verdict; }\n"                                                 \
	"map ports { type ipv4_addr . inet_proto . inet_service : ipv4_addr . inet_service; }\n"   \
	"map wildcard_ports { type inet_proto . inet_service : ipv4_addr . inet_service; }\n"      \
	"set published { type ipv4_addr . inet_proto . inet_service; }\n"                          \
	"map stacks { type ipv4_addr : mark; }\n"                                                  \
	"map members { type mark . ipv4_addr : ipv4_addr; }\n"                                     \
	"map private { type ipv4_addr : ipv4_addr; }\n"                                            \
	"chain to_member {\n"                                                                      \
	"  meta mark set ip saddr map @stacks"                                                     \
	" ip daddr set meta mark . ip daddr map @members notrack\n"                                \
	"  meta mark set 0\n}\n"                                                                   \
	"chain arriving { type filter hook prerouting priority raw\n"                              \
	"  iifgroup %2$u ip daddr " PRIVATE_RANGE " jump to_member\n}\n"                           \
	"chain refuse {\n"                                                                         \
	"  meta l4proto tcp reject with tcp reset\n"                                               \
	"  reject with icmp type admin-prohibited\n}\n"                                            \
	"chain from_vm {\n"                                                                        \
	"  ct state invalid drop\n"                                                                \
	"  ct direction reply accept\n"                                                            \
	"  iifname vmap @allowed\n}\n"                                                             \
	"chain input { type filter hook input priority filter\n"                                   \
	"  iifgroup %2$u jump from_vm\n"                                                           \
	"  iifgroup %2$u goto refuse\n}\n"                                                         \
	"chain forward { type filter hook forward priority filter\n"                               \
	"  iifgroup %2$u oifgroup %2$u ct state untracked"                                         \
	" ip saddr set ip saddr map @private accept\n"                                             \
	"  iifgroup %2$u jump from_vm\n"                                                           \
	"  iifgroup %2$u oifname != " ANY_VM " ip daddr != @not_public accept\n"                   \
	"  iifgroup %2$u goto refuse\n"                                                            \
	"  oifgroup != %2$u accept\n"                                                              \
	"  iifname " ANY_VM " accept\n"                                                            \
	"  ct state established,related accept\n"                                                  \
	"  ct status dnat accept\n"                                                                \
	"  drop\n}\n"                                                                              \
	"chain prerouting { type nat hook prerouting priority dstnat\n"                            \
	"  ip daddr 127.0.0.0/8 accept\n" TRANSLATE_PORTS "}\n"                                    \
	"chain output { type nat hook output priority -100\n" TRANSLATE_PORTS "}\n"                \
	"chain postrouting { type nat hook postrouting priority srcnat\n"                          \
	"  iifgroup %2$u oifname != " ANY_VM " masquerade\n"                                       \
	"  oifgroup %2$u ip saddr 127.0.0.0/8 masquerade\n}\n"                                     \
	"chain strays { type filter hook postrouting priority filter\n"                            \
	"  oifgroup != %2$u ct status dnat meta l4proto { tcp, udp }"                              \
	" ip daddr . meta l4proto . ct original proto-dst @published drop\n}\n}\n"

/* Deleting what is not there is an error, so it is added first. */
#define DELETE_TABLE "add table ip %1$s\ndelete table ip %1$s\n"

static struct {
	uint32_t group;
	char table[32];

	pthread_mutex_t lock;
	struct nft_ctx *nft; /* Or NULL, with why. */
	struct error nft_failure;
	bool installed;
	bool recovering;
	/* The transaction that is being written. */
	FILE *script;
	char *text;
	size_t size;
} firewall = { .lock = PTHREAD_MUTEX_INITIALIZER };

void firewall_init(uint32_t group)
{
	firewall.group = group;
	firewall.nft = nft_open(&firewall.nft_failure);
	(void)snprintf(firewall.table, sizeof(firewall.table), "vmfork-%08x", group);
}

/* A failure to write shows when the script is closed. */
#define say(...) ((void)(firewall.script && fprintf(firewall.script, __VA_ARGS__)))

static void begin(void)
{
	pthread_mutex_lock(&firewall.lock);
	if (!firewall.recovering)
		firewall.script = open_memstream(&firewall.text, &firewall.size);
}

static int run_script(struct error *err)
{
	bool written = firewall.script && fclose(take_ptr(firewall.script)) == 0;
	auto_free char *text = take_ptr(firewall.text);
	if (!written)
		return error_set(err, ENOMEM, "out of memory");
	if (firewall.size == 0)
		return 0;

	if (firewall.nft)
		return nft_run(firewall.nft, text, err);
	*err = firewall.nft_failure;
	return error_result(err);
}

/* `installed` is what holds if the script succeeds. */
static int commit(bool installed, struct error *err)
{
	int result = firewall.recovering ? 0 : run_script(err);
	if (result == 0)
		firewall.installed = installed;
	pthread_mutex_unlock(&firewall.lock);
	return result < 0 ? error_wrap(err, "setting up the host's firewall") : 0;
}

int firewall_install(struct error *err)
{
	begin();
	if (!firewall.installed)
		say(DELETE_TABLE TABLE, firewall.table, firewall.group);
	return commit(true, err);
}

void firewall_remove(void)
{
	struct error ignored;

	begin();
	if (firewall.installed)
		say(DELETE_TABLE, firewall.table);
	commit(false, &ignored);
}

void firewall_begin_recovery(void)
{
	begin();
	firewall.recovering = true;
	pthread_mutex_unlock(&firewall.lock);
}

int firewall_end_recovery(struct error *err)
{
	begin();
	firewall.recovering = false;

	bool needed = firewall.installed;
	if (!needed && geteuid() == 0)
		say(DELETE_TABLE, firewall.table);
	firewall.installed = false;
	return commit(needed, err) < 0 && needed ? error_result(err) : 0;
}

/* By the address that the guest asked for, which a published port has since translated. */
static void say_destination(const char *chain, const struct destination *destination)
{
	say("add rule ip %s %s ct original ip daddr %s", firewall.table, chain,
	    range_text(destination->range).text);
	if (destination->port)
		say(" meta l4proto %s ct original proto-dst %u",
		    destination->protocol ? protocol_name(destination->protocol) : "{ tcp, udp }",
		    destination->port);
	say(" accept\n");
}

int firewall_allow(uint32_t address, const struct destination *destinations, size_t count,
		   struct error *err)
{
	const char *table = firewall.table;
	struct link_name name = link_name(address);

	begin();
	say("add chain ip %1$s %2$s\n"
	    "flush chain ip %1$s %2$s\n"
	    "add element ip %1$s allowed { %2$s : jump %2$s }\n",
	    table, name.text);
	for (size_t i = 0; i < count; i++)
		say_destination(name.text, &destinations[i]);
	if (count == 0)
		say("delete element ip %1$s allowed { %2$s }\ndelete chain ip %1$s %2$s\n", table,
		    name.text);
	return commit(firewall.installed, err);
}

static void say_port(uint32_t address, const struct port *port, bool publish)
{
	const char *verb = publish ? "add" : "delete", *protocol = protocol_name(port->protocol);

	say("%s element ip %s ", verb, firewall.table);
	if (port->address)
		say("ports { %s . ", address_text(port->address).text);
	else
		say("wildcard_ports { ");
	say("%s . %u : %s . %u }\n", protocol, port->host, address_text(address).text, port->guest);

	/* One port on two of the host's addresses has one of these. */
	for (int step = 0; step < (publish ? 1 : 2); step++)
		say("%s element ip %s published { %s . %s . %u }\n", step ? "delete" : "add",
		    firewall.table, address_text(address).text, protocol, port->host);
}

int firewall_publish(uint32_t address, const struct port *ports, size_t count, bool publish,
		     struct error *err)
{
	begin();
	for (size_t i = 0; i < count; i++)
		say_port(address, &ports[i], publish);
	return commit(firewall.installed, err);
}

int firewall_join(const struct firewall_member *member, bool join, struct error *err)
{
	begin();
	say("%1$s element ip %2$s stacks { %3$s : %4$u }\n"
	    "%1$s element ip %2$s members { %4$u . %5$s : %3$s }\n"
	    "%1$s element ip %2$s private { %3$s : %5$s }\n",
	    join ? "add" : "delete", firewall.table, address_text(member->address).text,
	    member->stack, address_text(member->private_address).text);
	return commit(firewall.installed, err);
}

bool firewall_was_removed(void)
{
	struct error ignored;

	begin();
	if (firewall.installed)
		say("list chain ip %s refuse\n", firewall.table);
	return commit(firewall.installed, &ignored) < 0;
}
