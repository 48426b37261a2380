#include "devices/net.h"

#include <linux/if_tun.h>
#include <linux/virtio_ids.h>
#include <sys/ioctl.h>

#include "base/util.h"
#include "memory/full_store.h"
#include "wire/guest_network.h"

#define QUEUE_RX 0
#define QUEUE_TX 1

#define HEADER_SIZE sizeof(struct virtio_net_hdr_v1)
#define VLAN_TAG_SIZE 4
#define MAX_FRAME (HEADER_SIZE + ETH_FRAME_LEN + VLAN_TAG_SIZE)
#define MAX_OFFLOADED_FRAME (HEADER_SIZE + ETH_HLEN + VLAN_TAG_SIZE + UINT16_MAX)

/* Between two turns of the other devices. */
#define BATCH 64

/* The guest's buffers that the next frame may take. */
struct room {
	uint32_t count;
	struct {
		uint16_t head;
		uint32_t size;
	} chains[VIRTQ_MAX_SIZE];
	struct buffers all;
	struct iovec iov[VIRTQ_MAX_SIZE + VIRTQ_MAX_SEGMENTS];
};

static struct net *to_net(struct virtio_device *device)
{
	return container_of(device, struct net, virtio);
}

static bool has_feature(const struct net *net, unsigned bit)
{
	return net->virtio.driver_features >> bit & 1;
}

/* Seldom needed, which is as well: every ioctl of a tap takes the host's RTNL lock. */
static void match_offloads(struct net *net)
{
	unsigned wanted = 0;

	if (has_feature(net, VIRTIO_NET_F_GUEST_CSUM))
		wanted = TUN_F_CSUM | (has_feature(net, VIRTIO_NET_F_GUEST_TSO4) ? TUN_F_TSO4 : 0);
	if (wanted != net->offloads)
		ioctl(net->tap.fd, TUNSETOFFLOAD, (unsigned long)wanted);
	net->offloads = wanted;
}

/* A tap does not say how large its next frame is, so there must be room for the largest. */
static bool gather(struct net *net, struct room *room)
{
	struct virtq *queue = &net->virtio.queues[QUEUE_RX];
	uint64_t needed = net->offloads & TUN_F_TSO4 ? MAX_OFFLOADED_FRAME : MAX_FRAME;
	uint32_t most = has_feature(net, VIRTIO_NET_F_MRG_RXBUF) ? queue->size : 1;
	struct virtq_chain chain;

	room->count = 0;
	room->all = (struct buffers){ .iov = room->iov };
	do {
		if (!virtq_pop(queue, &chain))
			return false;
		if (chain.out.size < HEADER_SIZE) {
			queue->broken = true;
			return false;
		}
		buffers_truncate(&chain.out, MAX_OFFLOADED_FRAME);
		memcpy(room->iov + room->all.count, chain.out.iov,
		       chain.out.count * sizeof(struct iovec));
		room->all.count += chain.out.count;
		room->all.size += chain.out.size;
		room->chains[room->count].head = chain.head;
		room->chains[room->count++].size = (uint32_t)chain.out.size;
	} while (room->all.size < needed && room->count < most && room->all.count < VIRTQ_MAX_SIZE);
	return true;
}

/* Returns how many of the chains a frame of `size` bytes has taken. */
static uint16_t deliver(struct net *net, struct room *room, uint32_t size)
{
	struct virtq *queue = &net->virtio.queues[QUEUE_RX];
	uint16_t taken = 0;

	buffers_truncate(&room->all, size);
	buffers_written(&room->all, queue->memory);
	for (; size > 0 && taken < room->count; taken++) {
		uint32_t part = MIN(size, room->chains[taken].size);
		virtq_fill(queue, room->chains[taken].head, part);
		size -= part;
	}
	buffers_read(&room->all, NULL, offsetof(struct virtio_net_hdr_v1, num_buffers));
	buffers_write(&room->all, queue->memory, &taken, sizeof(taken));
	virtq_publish(queue);
	net->last_frame_at = now_ns();
	return taken;
}

/* Returns whether to try for another. A guest that is short of buffers kicks when it adds one. */
static bool receive_frame(struct net *net)
{
	struct room room;
	uint32_t taken = 0;

	if (gather(net, &room)) {
		ssize_t size;
		do
			size = readv(net->tap.fd, room.iov, (int)room.all.count);
		while (size < 0 && errno == EFAULT && full_store_wait());
		if (size > 0)
			taken = deliver(net, &room, (uint32_t)size);
		else
			net->readable = false;
	}
	for (uint32_t i = taken; i < room.count; i++)
		virtq_unpop(&net->virtio.queues[QUEUE_RX]);
	return taken > 0;
}

static void receive(struct net *net)
{
	if (net->tap.fd < 0 || net->held)
		return;
	match_offloads(net);

	for (int i = 0; i < BATCH; i++)
		if (!net->readable || !receive_frame(net))
			return;
	virtio_kick(&net->virtio, QUEUE_RX);
}

/* The host's kernel checks the header. What it refuses is lost, as on a wire. */
static void transmit(struct net *net)
{
	struct virtq *queue = &net->virtio.queues[QUEUE_TX];
	struct virtq_chain chain;

	for (int i = 0; i < BATCH; i++) {
		if (!virtq_pop(queue, &chain))
			return;
		if (net->tap.fd >= 0 && writev(net->tap.fd, chain.in.iov, (int)chain.in.count) > 0)
			net->last_frame_at = now_ns();
		virtq_push(queue, chain.head, 0);
	}
	virtio_kick(&net->virtio, QUEUE_TX);
}

static void notify(struct virtio_device *device, uint32_t queue)
{
	if (queue == QUEUE_RX)
		receive(to_net(device));
	else
		transmit(to_net(device));
}

static void on_tap(struct watch *watch, uint32_t events)
{
	(void)events;
	struct net *net = container_of(watch, struct net, tap);

	net->readable = true;
	virtio_serve(&net->virtio, QUEUE_RX);
}

int net_set_tap(struct net *net, int fd, struct error *err)
{
	loop_close(net->virtio.host->loop, &net->tap);
	net->tap.fd = fd;
	net->offloads = TAP_OFFLOADS;
	net->config.status = fd >= 0 ? VIRTIO_NET_S_LINK_UP : 0;
	virtio_config_changed(&net->virtio);
	return fd < 0 ? 0 : loop_add(net->virtio.host->loop, &net->tap, EPOLLIN | EPOLLET, err);
}

void net_hold(struct net *net, bool held)
{
	net->held = held;
	if (net->readable)
		virtio_kick(&net->virtio, QUEUE_RX);
}

/* A clone may have a tap where its original had none, or the reverse. */
static void transfer(struct virtio_device *device, struct state *state)
{
	uint16_t status = to_net(device)->config.status;

	state_field(state, status);
	if (status != to_net(device)->config.status)
		virtio_config_changed(device);
}

static const struct virtio_ops net_ops = {
	.id = VIRTIO_ID_NET,
	.queue_count = 2,
	.busy_queues = 1 << QUEUE_TX,
	.features = 1 << VIRTIO_NET_F_CSUM | 1 << VIRTIO_NET_F_GUEST_CSUM | 1 << VIRTIO_NET_F_MAC |
		    1 << VIRTIO_NET_F_GUEST_TSO4 | 1 << VIRTIO_NET_F_HOST_TSO4 |
		    1 << VIRTIO_NET_F_MRG_RXBUF | 1 << VIRTIO_NET_F_STATUS,
	.notify = notify,
	.transfer = transfer,
};

int net_init(struct net *net, struct device_host *host, uint32_t irq, struct error *err)
{
	if (virtio_init(&net->virtio, &net_ops, host, irq, err) < 0)
		return error_result(err);

	memcpy(net->config.mac, GUEST_MAC, ETH_ALEN);
	net->virtio.config = &net->config;
	net->virtio.config_size = sizeof(net->config);
	net->tap = (struct watch){ -1, on_tap };
	return 0;
}
