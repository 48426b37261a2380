#include "net/relay.h"

#include <netinet/tcp.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/queue.h>

#include <netinet/in.h>

#include "base/loop.h"
#include "base/util.h"
#include "net/netns.h"

/* For each VM. Past these, a TCP client is reset, and the quietest UDP client is forgotten. */
#define MAX_CONNECTIONS 4096
#define MAX_UDP_CLIENTS 256
#define CHUNK (64 * KIB)
#define SHORTAGE_PAUSE_US 100000

/* A published port. */
struct door {
	struct watch watch;
	struct relay *relay;
	struct port port;
};

struct end {
	struct watch watch; /* A UDP client has no socket. */
	struct flow *flow;
	bool has_ended; /* All that came from it has been passed on. */
	bool is_full;	/* It takes no more for now. */
};

/* A TCP connection, or one UDP client's datagrams. */
struct flow {
	struct end client, guest;
	struct door *door;
	struct sockaddr_in peer; /* Of a UDP client, and the address that it sent to. */
	struct in_addr local;
	TAILQ_ENTRY(flow) entry;
};

struct flows {
	TAILQ_HEAD(, flow) list; /* The latest first. */
	size_t count;
};

struct relay {
	uint32_t address;
	int loop;
	struct watch stop;
	pthread_t thread;
	struct flows tcp, udp;
	struct door doors[];
};

static struct flows *flows_of(const struct door *door)
{
	return door->port.protocol == IPPROTO_TCP ? &door->relay->tcp : &door->relay->udp;
}

static void close_end(struct relay *relay, struct end *end, bool resets)
{
	struct linger linger = { .l_onoff = resets };

	setsockopt(end->watch.fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger));
	loop_close(relay->loop, &end->watch);
}

static void flow_close(struct flow *flow, bool resets)
{
	struct flows *flows = flows_of(flow->door);

	close_end(flow->door->relay, &flow->client, resets);
	close_end(flow->door->relay, &flow->guest, resets);
	TAILQ_REMOVE(&flows->list, flow, entry);
	flows->count--;
	free(flow);
}

/* Returns NULL if memory runs out. */
static struct flow *flow_new(struct door *door, void (*ready)(struct watch *, uint32_t))
{
	struct flow *flow = malloc(sizeof(*flow));
	if (!flow)
		return NULL;

	*flow = (struct flow){ { { -1, ready }, flow }, { { -1, ready }, flow }, door };
	TAILQ_INSERT_HEAD(&flows_of(door)->list, flow, entry);
	flows_of(door)->count++;
	return flow;
}

static bool connect_guest(struct flow *flow, int type)
{
	struct sockaddr_in guest = { AF_INET,
				     htons(flow->door->port.guest),
				     { htonl(flow->door->relay->address) } };
	int fd = flow->guest.watch.fd = netns_socket(netns_hub(), AF_INET, type | SOCK_NONBLOCK, 0);

	return fd >= 0 && (connect(fd, (void *)&guest, sizeof(guest)) == 0 || errno == EINPROGRESS);
}

/* TCP. Bytes stay in the socket that they came to until the other has taken them. */

/* Returns false if the connection has failed. */
static bool pass_on(struct end *from, struct end *to)
{
	char bytes[CHUNK];
	if (from->has_ended || to->is_full)
		return true;

	ssize_t size = recv(from->watch.fd, bytes, sizeof(bytes), MSG_PEEK);
	if (size <= 0) {
		from->has_ended = size == 0;
		return size == 0 ? shutdown(to->watch.fd, SHUT_WR) == 0 : errno == EAGAIN;
	}
	ssize_t sent = send(to->watch.fd, bytes, (size_t)size, MSG_NOSIGNAL);
	to->is_full = sent < size;
	return sent < 0 ? errno == EAGAIN
			: recv(from->watch.fd, bytes, (size_t)sent, MSG_TRUNC) >= 0;
}

/* With nothing to wait for it is edge-triggered, since a hang-up cannot be masked. */
static bool await_end(int operation, struct end *end, const struct end *other)
{
	uint32_t events =
		(end->is_full ? EPOLLOUT : 0) | (end->has_ended || other->is_full ? 0 : EPOLLIN);
	struct epoll_event event = { events ?: EPOLLET, { &end->watch } };

	return epoll_ctl(end->flow->door->relay->loop, operation, end->watch.fd, &event) == 0;
}

static void on_stream(struct watch *watch, uint32_t events)
{
	struct end *end = container_of(watch, struct end, watch);
	struct flow *flow = end->flow;
	struct end *other = end == &flow->client ? &flow->guest : &flow->client;
	struct end was = *end, other_was = *other;

	end->is_full &= !(events & EPOLLOUT);
	bool works = pass_on(end, other) && pass_on(other, end) && !(events & EPOLLERR);
	bool has_changed = was.is_full != end->is_full || was.has_ended != end->has_ended ||
			   other_was.is_full != other->is_full ||
			   other_was.has_ended != other->has_ended;
	if (works && has_changed)
		works = await_end(EPOLL_CTL_MOD, end, other) &&
			await_end(EPOLL_CTL_MOD, other, end);
	if (!works || (end->has_ended && other->has_ended))
		flow_close(flow, !works);
}

static bool start_end(struct end *end, const struct end *other)
{
	return setsockopt(end->watch.fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)) == 0 &&
	       await_end(EPOLL_CTL_ADD, end, other);
}

static void on_connection(struct watch *watch, uint32_t events)
{
	(void)events;
	struct door *door = container_of(watch, struct door, watch);
	auto_fd int client = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	if (client < 0 && (errno == EMFILE || errno == ENFILE))
		usleep(SHORTAGE_PAUSE_US);
	struct flow *flow = client < 0 ? NULL : flow_new(door, on_stream);
	if (!flow)
		return;

	flow->client.watch.fd = take_fd(&client);
	flow->guest.is_full = true; /* Until it is connected. */
	if (flows_of(door)->count > MAX_CONNECTIONS || !connect_guest(flow, SOCK_STREAM) ||
	    !start_end(&flow->client, &flow->guest) || !start_end(&flow->guest, &flow->client))
		flow_close(flow, true);
}

/* UDP. An answer comes from the address that the client sent to, which a wildcard leaves open. */

struct datagram {
	struct msghdr message;
	struct iovec piece;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct in_pktinfo))];
	char bytes[CHUNK];
};

/* Returns the place of its local address. */
static struct in_pktinfo *datagram_init(struct datagram *datagram, struct sockaddr_in *peer)
{
	struct cmsghdr *header = memset(datagram->control, 0, sizeof(datagram->control));

	*header = (struct cmsghdr){ CMSG_LEN(sizeof(struct in_pktinfo)), IPPROTO_IP, IP_PKTINFO };
	datagram->piece = (struct iovec){ datagram->bytes, sizeof(datagram->bytes) };
	datagram->message = (struct msghdr){ peer, sizeof(*peer), &datagram->piece,
					     1,	   header,	  sizeof(datagram->control) };
	return (void *)CMSG_DATA(header);
}

static void on_answer(struct watch *watch, uint32_t events)
{
	(void)events;
	struct flow *flow = container_of(watch, struct flow, guest.watch);
	struct datagram datagram;

	datagram_init(&datagram, &flow->peer)->ipi_spec_dst = flow->local;
	ssize_t size = recv(watch->fd, datagram.bytes, sizeof(datagram.bytes), 0);
	datagram.piece.iov_len = (size_t)size;
	if (size >= 0)
		sendmsg(flow->door->watch.fd, &datagram.message, 0);
}

/* Returns NULL on failure. */
static struct flow *udp_flow(struct door *door, struct sockaddr_in peer)
{
	struct flows *flows = flows_of(door);
	struct flow *flow, *quietest = NULL;

	TAILQ_FOREACH (flow, &flows->list, entry) {
		if (flow->door == door && flow->peer.sin_port == peer.sin_port &&
		    flow->peer.sin_addr.s_addr == peer.sin_addr.s_addr) {
			TAILQ_REMOVE(&flows->list, flow, entry);
			TAILQ_INSERT_HEAD(&flows->list, flow, entry);
			return flow;
		}
		quietest = flow;
	}
	if (quietest && flows->count == MAX_UDP_CLIENTS)
		flow_close(quietest, false);
	if (!(flow = flow_new(door, on_answer)))
		return NULL;
	flow->peer = peer;
	if (connect_guest(flow, SOCK_DGRAM) &&
	    loop_add(door->relay->loop, &flow->guest.watch, EPOLLIN, &(struct error){ 0 }) == 0)
		return flow;
	flow_close(flow, false);
	return NULL;
}

static void on_datagram(struct watch *watch, uint32_t events)
{
	(void)events;
	struct sockaddr_in peer;
	struct datagram datagram;
	const struct in_pktinfo *arrival = datagram_init(&datagram, &peer);

	ssize_t size = recvmsg(watch->fd, &datagram.message, 0);
	struct flow *flow =
		size < 0 ? NULL : udp_flow(container_of(watch, struct door, watch), peer);
	if (!flow)
		return;
	flow->local = arrival->ipi_spec_dst;
	send(flow->guest.watch.fd, datagram.bytes, (size_t)size, 0);
}

/* The thread. */

static void *serve(void *argument)
{
	struct relay *relay = argument;
	uint32_t events;

	for (struct watch *watch; (watch = loop_next(relay->loop, -1, &events)) != &relay->stop;)
		if (watch)
			watch->ready(watch, events);
	return NULL;
}

static void close_all(struct flows *flows)
{
	for (struct flow *next, *flow = TAILQ_FIRST(&flows->list); flow; flow = next) {
		next = TAILQ_NEXT(flow, entry);
		flow_close(flow, true);
	}
}

static void relay_free(struct relay *relay)
{
	close_all(&relay->tcp);
	close_all(&relay->udp);
	close_fd(&relay->stop.fd);
	close_fd(&relay->loop);
	free(relay);
}

static int begin(struct relay *relay, const struct port *ports, const int *sockets, size_t count,
		 struct error *err)
{
	if (relay->loop < 0 || loop_add(relay->loop, &relay->stop, EPOLLIN, err) < 0)
		return error_result(err);
	for (size_t i = 0; i < count; i++) {
		bool is_tcp = ports[i].protocol == IPPROTO_TCP;
		relay->doors[i] = (struct door){
			{ sockets[i], is_tcp ? on_connection : on_datagram }, relay, ports[i]
		};
		if (loop_add(relay->loop, &relay->doors[i].watch, EPOLLIN, err) < 0)
			return error_result(err);
	}
	errno = pthread_create(&relay->thread, NULL, serve, relay);
	return errno ? error_errno(err, "starting a thread") : 0;
}

struct relay *relay_start(uint32_t address, const struct port *ports, const int *sockets,
			  size_t count, struct error *err)
{
	struct relay *relay = malloc(sizeof(*relay) + count * sizeof(struct door));
	if (!relay) {
		error_format_errno(err, "relaying its ports");
		return NULL;
	}

	*relay = (struct relay){ address, loop_create(err), { eventfd(0, EFD_CLOEXEC) } };
	TAILQ_INIT(&relay->tcp.list);
	TAILQ_INIT(&relay->udp.list);
	if (begin(relay, ports, sockets, count, err) == 0)
		return relay;
	relay_free(relay);
	error_prefix(err, "relaying its ports");
	return NULL;
}

void relay_stop(struct relay **relay)
{
	if (!*relay)
		return;
	eventfd_write((*relay)->stop.fd, 1);
	pthread_join((*relay)->thread, NULL);
	relay_free(take_ptr(*relay));
}
