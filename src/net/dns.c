#include "net/dns.h"

#include <fcntl.h>
#include <resolv.h>

#include "base/io.h"
#include "base/thread.h"
#include "base/util.h"
#include "net/private.h"

/* Each query has a thread, because the resolver blocks. One that finds no room is dropped. */
#define MAX_QUERIES_OF_GUEST 64
#define MAX_QUERIES 1024
/* A guest can keep a connection open, so those get only this share of the room. */
#define TCP_SHARE 4
#define MAX_QUERY_SIZE 4096
#define TCP_TIMEOUT_S 10
#define PRIVATE_TTL_S 5
#define MAX_ANSWERS 14 /* With the longest name, these fit in 512 bytes. */

struct dns {
	struct watch udp;
	struct watch tcp;
	struct names *names;
	uint32_t address;    /* Of the link. */
	bool is_local;	     /* Atomic. */
	unsigned references; /* One until it is stopped, and one for each query. */
};

struct query {
	struct dns *dns;
	int socket;
	struct sockaddr_in guest;
	int size;
	uint8_t bytes[MAX_QUERY_SIZE];
};

static unsigned all_queries;

static void release(struct dns *dns)
{
	if (__atomic_sub_fetch(&dns->references, 1, __ATOMIC_ACQ_REL) > 0)
		return;
	names_free(dns->names);
	free(dns);
}

static void query_free(struct query **query)
{
	close_fd(&(*query)->socket);
	release((*query)->dns);
	__atomic_sub_fetch(&all_queries, 1, __ATOMIC_RELAXED);
	free(*query);
}

#define auto_query __attribute__((cleanup(query_free)))

/* Returns the size of the name in the query, or -1 unless that has exactly one question. */
static int read_question(const struct query *query, HEADER header, char name[NS_MAXDNAME])
{
	const uint8_t *end = query->bytes + query->size, *question = query->bytes + NS_HFIXEDSZ;
	int length = dn_expand(query->bytes, end, question, name, NS_MAXDNAME);
	return ntohs(header.qdcount) != 1 || end - question < length + NS_QFIXEDSZ ? -1 : length;
}

/* Returns the answer's size, or 0 if the name is not in the guest's stack. It has only A records.
 */
static int resolve_in_stack(const struct query *query, HEADER header, const char *name, int length,
			    uint8_t answer[NS_MAXMSG])
{
	const uint8_t *question = query->bytes + NS_HFIXEDSZ;
	uint32_t addresses[MAX_ANSWERS];
	size_t count = private_resolve(query->dns->address, name, addresses, MAX_ANSWERS);
	if (!count)
		return 0;

	bool wants_address = (question[length] << 8 | question[length + 1]) == ns_t_a;
	header = (HEADER){ .id = header.id,
			   .rd = header.rd,
			   .qr = 1,
			   .aa = 1,
			   .ra = 1,
			   .qdcount = htons(1),
			   .ancount = htons(wants_address ? count : 0) };
	uint8_t *next = mempcpy(answer, &header, NS_HFIXEDSZ);
	next = mempcpy(next, question, (size_t)length + NS_QFIXEDSZ);
	/* In turn, so that clients spread over a service's replicas. */
	for (size_t i = 0; wants_address && i < count; i++) {
		NS_PUT16(NS_CMPRSFLGS << 8 | NS_HFIXEDSZ, next); /* The question's name. */
		NS_PUT16(ns_t_a, next);
		NS_PUT16(ns_c_in, next);
		NS_PUT32(PRIVATE_TTL_S, next);
		NS_PUT16(NS_INADDRSZ, next);
		NS_PUT32(addresses[(header.id + i) % count], next);
	}
	return (int)(next - answer);
}

/* Returns the answer's size, or -1 for what is no query. /etc/resolv.conf is read each time. */
static int resolve(const struct query *query, unsigned long options, uint8_t answer[NS_MAXMSG])
{
	HEADER header;
	if (query->size < NS_HFIXEDSZ)
		return -1;
	memcpy(&header, query->bytes, NS_HFIXEDSZ);
	/* The host's resolver may take an update or a notification from the host on trust. */
	if (header.qr || header.opcode != ns_o_query)
		return -1;

	char name[NS_MAXDNAME];
	int length = read_question(query, header, name);
	int size = length < 0 ? 0 : resolve_in_stack(query, header, name, length, answer);
	if (size > 0)
		return size;

	struct __res_state state = { 0 };
	size = -1;
	bool is_allowed = length >= 0 && names_allow(query->dns->names, name);
	if ((is_allowed || !__atomic_load_n(&query->dns->is_local, __ATOMIC_RELAXED)) &&
	    res_ninit(&state) == 0) {
		state.options |= options;
		size = res_nsend(&state, query->bytes, query->size, answer, NS_MAXMSG);
		res_nclose(&state);
	}
	size = MIN(size, NS_MAXMSG);
	if (size >= 0 && (!is_allowed || names_open(query->dns->names, name, answer, size,
						    &(struct error){ 0 }) == 0))
		return size;

	header.qr = header.ra = 1;
	header.rcode = ns_r_servfail;
	memcpy(answer, query->bytes, (size_t)query->size);
	memcpy(answer, &header, NS_HFIXEDSZ);
	return query->size;
}

static void *answer_datagram(void *argument)
{
	auto_query struct query *query = argument;
	uint8_t answer[NS_MAXMSG];

	int size = resolve(query, RES_IGNTC, answer);
	if (size >= 0)
		sendto(query->socket, answer, (size_t)size, 0, (void *)&query->guest,
		       sizeof(query->guest));
	return NULL;
}

/* On a connection, each message follows its 16-bit size. */
static void *answer_connection(void *argument)
{
	auto_query struct query *query = argument;
	struct timeval limit = { .tv_sec = TCP_TIMEOUT_S };
	uint8_t message[NS_INT16SZ + NS_MAXMSG];

	setsockopt(query->socket, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
	setsockopt(query->socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
	while (read_full(query->socket, message, NS_INT16SZ) == 0) {
		query->size = message[0] << 8 | message[1];
		if (query->size > MAX_QUERY_SIZE ||
		    read_full(query->socket, query->bytes, (size_t)query->size) < 0)
			break;

		int size = resolve(query, RES_USEVC, message + NS_INT16SZ);
		message[0] = (uint8_t)(size >> 8);
		message[1] = (uint8_t)size;
		if (size < 0 || write_full(query->socket, message, NS_INT16SZ + (size_t)size) < 0)
			break;
	}
	return NULL;
}

/* Takes its socket. */
static void start(const struct query *received, void *(*answer)(void *query))
{
	struct error ignored;
	struct query *query = received->socket < 0 ? NULL : malloc(sizeof(*query));
	if (!query) {
		close_fd(&(int){ received->socket });
		return;
	}

	*query = *received;
	unsigned of_guest = __atomic_fetch_add(&query->dns->references, 1, __ATOMIC_RELAXED);
	unsigned of_all = __atomic_add_fetch(&all_queries, 1, __ATOMIC_RELAXED);
	unsigned share = answer == answer_connection ? TCP_SHARE : 1;
	if (of_guest > MAX_QUERIES_OF_GUEST / share || of_all > MAX_QUERIES / share ||
	    thread_start(answer, query, &ignored) < 0)
		query_free(&query);
}

static void on_datagram(struct watch *watch, uint32_t events)
{
	(void)events;
	struct query query = { .dns = container_of(watch, struct dns, udp) };
	socklen_t size = sizeof(query.guest);

	query.size = (int)recvfrom(watch->fd, query.bytes, sizeof(query.bytes), 0,
				   (void *)&query.guest, &size);
	query.socket = query.size < 0 ? -1 : fcntl(watch->fd, F_DUPFD_CLOEXEC, 0);
	start(&query, answer_datagram);
}

static void on_connection(struct watch *watch, uint32_t events)
{
	(void)events;
	struct query query = { container_of(watch, struct dns, tcp),
			       accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC) };
	start(&query, answer_connection);
}

struct dns *dns_start(int loop, const struct link *link, struct error *err)
{
	struct dns *dns = malloc(sizeof(*dns));
	struct names *names = dns ? names_new(link) : NULL;
	if (!names) {
		free(dns);
		error_format_errno(err, "starting the guest's name server");
		return NULL;
	}

	*dns = (struct dns){ { link->dns_udp, on_datagram },
			     { link->dns_tcp, on_connection },
			     names,
			     link->address,
			     true,
			     1 };
	if (loop_add(loop, &dns->udp, EPOLLIN, err) < 0 ||
	    loop_add(loop, &dns->tcp, EPOLLIN, err) < 0)
		dns_stop(loop, &dns);
	return dns;
}

struct names *dns_names(const struct dns *dns)
{
	return dns->names;
}

void dns_set_local(struct dns *dns, bool is_local)
{
	__atomic_store_n(&dns->is_local, is_local, __ATOMIC_RELAXED);
}

void dns_stop(int loop, struct dns **dns)
{
	if (!*dns)
		return;
	loop_remove(loop, &(*dns)->udp);
	loop_remove(loop, &(*dns)->tcp);
	release(take_ptr(*dns));
}
