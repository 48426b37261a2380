#include "daemon/vm/network.h"

#include <xxhash.h>

#include "daemon/host/monitor.h"
#include "daemon/vm/job.h"
#include "net/conntrack.h"
#include "net/dns.h"
#include "net/firewall.h"
#include "net/netns.h"
#include "net/port.h"
#include "net/private.h"
#include "net/relay.h"
#include "service/allocated.h"

#define TAP_QUEUE_LENGTH 1000
#define SPARE_LINKS 4

struct network {
	struct vm *vm;
	struct link *link;
	struct dns *dns;
	struct private_member *member; /* Or NULL. */
	struct watch tap;	       /* Watched while the VM is hibernated. */

	bool is_adopted; /* Its link still has the last daemon's policy. */
	bool is_published;
	size_t port_count;
	struct port *ports;
	int *reservations;
	struct relay *relay; /* Only without root. */
};

int network_init(const char *subnet, struct error *err)
{
	const char *path = host.store.path;
	/* Far from the small numbers that administrators give their groups, and positive. */
	uint32_t group = (uint32_t)(XXH3_64bits(path, strlen(path)) >> 34 | 1U << 30);

	netns_init();
	firewall_init(group);
	return pool_init(subnet, group, host.has_no_spares ? 0 : SPARE_LINKS, err);
}

static void on_packet(struct watch *watch, uint32_t events)
{
	(void)events;
	job_schedule(container_of(watch, struct network, tap)->vm, JOB_WAKE, now_ns());
}

int network_await_packet(struct vm *vm, struct error *err)
{
	network_stop_waiting(vm);
	return vm->network ? monitor_add(&vm->network->tap, EPOLLIN | EPOLLONESHOT, err) : 0;
}

void network_stop_waiting(struct vm *vm)
{
	if (vm->network)
		monitor_remove(&vm->network->tap);
}

int network_tap(const struct vm *vm)
{
	return vm->network ? vm->network->link->tap : -1;
}

void network_drop_packets(const struct vm *vm)
{
	char header[64];
	for (int i = 0; i < TAP_QUEUE_LENGTH && read(network_tap(vm), header, sizeof(header)) > 0;)
		i++;
}

static void network_free(struct network **pointer)
{
	struct error err;
	struct network *network = *pointer;
	if (!network)
		return;

	relay_stop(&network->relay);
	monitor_remove(&network->tap);
	if (network->dns)
		names_close(dns_names(network->dns));
	dns_stop(monitor_lock(), &network->dns);
	monitor_unlock();

	uint32_t address = network->link ? network->link->address : 0;
	if (network->is_published &&
	    firewall_publish(address, network->ports, network->port_count, false, &err) < 0)
		vm_log(network->vm, "%s", err.message);
	if (network->member && private_leave(network->member, &err) < 0)
		vm_log(network->vm, "%s", err.message);
	for (size_t i = 0; i < network->port_count; i++)
		close(network->reservations[i]);
	(address ? pool_give_up : link_close)(&network->link);
	free(network->ports);
	free(network->reservations);
	free(network);
}

#define auto_network __attribute__((cleanup(network_free)))

static struct network *swap_network(struct vm *vm, struct network *network)
{
	hold(&vm->lock);
	struct network *previous = vm->network;
	vm->network = network;
	if (network)
		vm->address = network->link->address;
	return previous;
}

void network_disconnect(struct vm *vm)
{
	struct network *network = swap_network(vm, NULL);
	network_free(&network);
}

static int set_policy(struct network *network, const struct spec *spec, struct error *err)
{
	if (spec->netns)
		return 0;

	size_t count = json_array_size(spec->allow);
	struct destination destinations[MAX_NETWORK_LIST];
	for (size_t i = 0; i < count; i++)
		destinations[i] = spec_destination(spec->allow, i);
	struct link_policy policy = { destinations, count, network->ports, network->port_count,
				      spec->is_restricted };
	/* A guest that has name servers of its own then goes on to those. */
	dns_set_local(network->dns, spec->is_restricted || json_array_size(spec->dns));
	bool is_adopted = network->is_adopted;
	network->is_adopted = false;
	return link_set_policy(network->link, &policy, err)
		       ?: names_set(dns_names(network->dns), &policy, is_adopted, err);
}

int network_set_policy(struct vm *vm, const struct spec *spec, struct error *err)
{
	return vm->network ? set_policy(vm->network, spec, err) : 0;
}

/* A host port that was picked is kept while it is free. */
static int reserve_port(const struct spec *spec, size_t index, struct port *port, struct error *err)
{
	*port = spec_port(spec->ports, index);
	if (port->host == 0 && index < json_array_size(spec->last_ports)) {
		port->host = spec_port(spec->last_ports, index).host;
		int socket = port_reserve(port, err);
		if (socket >= 0)
			return socket;
		port->host = 0;
	}
	return port_reserve(port, err);
}

/* Returns NULL on failure. Without `needs_all`, a port that cannot be had is only logged. */
static struct network *reserve_ports(struct vm *vm, const struct spec *spec, bool needs_all,
				     struct error *err)
{
	size_t count = json_array_size(spec->ports);
	auto_network struct network *network = allocated(malloc(sizeof(*network)));
	*network = (struct network){ vm, .tap = { -1, on_packet } };
	network->ports = allocated(calloc(count + 1, sizeof(*network->ports)));
	network->reservations = allocated(calloc(count + 1, sizeof(*network->reservations)));

	for (size_t i = 0; i < count; i++) {
		struct port port;
		int socket = reserve_port(spec, i, &port, err);
		if (socket < 0 && needs_all)
			return NULL;
		if (socket < 0) {
			vm_log(vm, "%s", err->message);
			continue;
		}
		network->ports[network->port_count] = port;
		network->reservations[network->port_count++] = socket;
	}
	return take_ptr(network);
}

/* Has room for two more, and then NULL. */
static const char **list_of(const json_t *texts)
{
	const char **list = allocated(calloc(json_array_size(texts) + 3, sizeof(*list)));
	for (size_t i = 0; i < json_array_size(texts); i++)
		list[i] = json_string_value(json_array_get(texts, i));
	return list;
}

static int join_stack(struct network *network, struct error *err)
{
	const struct member *member = &network->vm->member;
	if (!member->stack[0])
		return 0;

	auto_free const char **names = list_of(member->aliases),
			     **networks = list_of(member->networks);
	names[json_array_size(member->aliases)] = network->vm->name;
	names[json_array_size(member->aliases) + 1] = member->replica ? member->service : NULL;
	networks[0] = networks[0] ?: "default";

	auto_free uint32_t *addresses =
		allocated(calloc(json_array_size(member->networks) + 1, sizeof(*addresses)));
	for (size_t i = 0; networks[i]; i++)
		address_parse(json_text(member->addresses, networks[i]), &addresses[i]);
	network->member = private_join(
		network->link,
		(struct private_place){ member->stack, member->index, names, networks, addresses },
		err);
	return network->member ? 0 : error_result(err);
}

void network_leave_stack(struct vm *vm)
{
	struct error err;
	if (vm->network && vm->network->member &&
	    private_leave(take_ptr(vm->network->member), &err) < 0)
		vm_log(vm, "%s", err.message);
}

int network_rejoin_stack(struct vm *vm, struct error *err)
{
	return vm->network ? join_stack(vm->network, err) : 0;
}

static int serve_link(struct network *network, const struct spec *spec, struct error *err)
{
	const struct link *link = network->link;
	if (!link)
		return error_result(err);

	network->tap.fd = link->tap;
	if (spec->netns)
		return 0;
	network->dns = dns_start(monitor_lock(), link, err);
	monitor_unlock();
	if (!network->dns || join_stack(network, err) < 0)
		return error_result(err);
	return set_policy(network, spec, err);
}

static int name_ports(struct spec *spec, const struct network *network, struct error *err)
{
	auto_json json_t *json = json_copy(spec->json);
	json_t *ports = json_array();

	for (size_t i = 0; i < network->port_count; i++)
		json_array_append_new(ports, json_string(port_text(network->ports[i]).text));
	json_object_set_new(json, "last_ports", ports);
	return spec_replace(spec, json, err);
}

int network_connect(struct vm *vm, struct spec *spec, struct link **ready, struct error *err)
{
	if (vm->network || !spec->has_network)
		return 0;

	auto_network struct network *network = reserve_ports(vm, spec, true, err);
	if (!network)
		return error_result(err);
	if (spec->netns)
		network->link = link_create_in(spec->netns, -1, err);
	else
		network->link =
			*ready && !vm->address ? take_ptr(*ready) : pool_take(vm->address, err);
	if (serve_link(network, spec, err) < 0 ||
	    (network->port_count > 0 && name_ports(spec, network, err) < 0))
		return error_result(err);
	swap_network(vm, take_ptr(network));
	return 0;
}

static int publish(struct network *network, struct error *err)
{
	if (firewall_publish(network->link->address, network->ports, network->port_count, true,
			     err) < 0)
		return error_result(err);
	network->is_published = true;
	return 0;
}

static int open_ports(struct network *network, struct error *err)
{
	if (!netns_is_rootless())
		for (size_t i = 0; i < network->port_count; i++)
			port_opened(&network->ports[i], network->reservations[i]);
	else if (network->port_count > 0 && !network->relay &&
		 !(network->relay = relay_start(network->link->address, network->ports,
						network->reservations, network->port_count, err)))
		return error_result(err);
	return 0;
}

void network_resume(struct vm *vm)
{
	struct error err;
	if (vm->network && open_ports(vm->network, &err) < 0)
		vm_log(vm, "%s", err.message);
}

int network_publish(struct vm *vm, struct error *err)
{
	if (!vm->network || vm->network->is_published || vm->network->port_count == 0)
		return 0;
	return publish(vm->network, err) ?: open_ports(vm->network, err);
}

struct network *network_claim_ports(const struct vm *old, struct error *err)
{
	return reserve_ports((struct vm *)old, old->network ? &(struct spec){ 0 } : &old->spec,
			     true, err);
}

void network_release_ports(struct network **ports)
{
	network_free(ports);
}

/* Gives `network` the ports of `other`, and the other way round. */
static void swap_ports(struct network *network, struct network *other)
{
	struct network was = *network;

	relay_stop(&network->relay);
	hold(&network->vm->lock);
	network->port_count = other->port_count;
	network->ports = other->ports;
	network->reservations = other->reservations;
	other->port_count = was.port_count;
	other->ports = was.ports;
	other->reservations = was.reservations;
}

int network_move_ports(struct vm *from, struct vm *to, struct network **claimed, struct error *err)
{
	struct network *old = from->network, *new = to ? to->network : NULL;
	auto_network struct network *moving =
		take_ptr(*claimed) ?: network_claim_ports(&(struct vm){ 0 }, err);
	uint32_t address = old ? old->link->address : 0;

	if (old)
		swap_ports(old, moving);
	int result = new ? firewall_move(address, new->link->address, moving->ports,
					 moving->port_count, err)
			 : firewall_publish(address, moving->ports, moving->port_count, false, err);
	if (new) {
		swap_ports(new, moving);
		new->is_published = true;
		network_resume(to);
		result = result ?: set_policy(new, &to->spec, err)
			?: firewall_publish(new->link->address, moving->ports, moving->port_count, false, err);
	}
	/* Its clients' connections would otherwise hang, rather than be reset. */
	if (old)
		conntrack_forget_address(address);
	return result ?: old ? set_policy(old, &from->spec, err) : 0;
}

int network_recover(struct vm *vm, int tap, struct error *err)
{
	auto_network struct network *network = reserve_ports(vm, &vm->spec, false, err);
	if (!network) {
		close_fd(&tap);
		return error_result(err);
	}
	network->is_adopted = tap >= 0;
	network->link = vm->spec.netns ? link_create_in(vm->spec.netns, tap, err)
			: tap >= 0     ? pool_adopt(tap, vm->address, err)
				       : pool_take(vm->address, err);
	if (serve_link(network, &vm->spec, err) < 0 ||
	    (!vm->spec.netns && publish(network, err) < 0))
		return error_result(err);
	if (network->link->address != vm->address)
		conntrack_forget_address(vm->address);
	swap_network(vm, take_ptr(network));
	return 0;
}

void network_describe(const struct vm *vm, json_t *description)
{
	const struct network *network = vm->network;
	json_t *ports = json_array();

	for (size_t i = 0; network && i < network->port_count; i++) {
		const struct port *port = &network->ports[i];
		json_array_append_new(ports, json_pack("{ss si si ss}", "ip",
						       address_text(port->address).text, "host",
						       port->host, "guest", port->guest, "protocol",
						       protocol_name(port->protocol)));
	}
	json_object_set_new(description, "ip",
			    network && vm->address ? json_string(address_text(vm->address).text)
						   : json_null());
	json_object_set_new(description, "ports", ports);
}
