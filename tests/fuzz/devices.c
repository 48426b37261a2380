/*
 * A guest that does anything at all to one virtio device, its queues and the UART, while the host
 * talks to it, saves it and loads altered states. Beyond staying inside RAM, a device must report
 * every page that it writes, and whatever it saves must load.
 */
#include "../unit/fake_driver.h"

#include <fcntl.h>

#include "devices/balloon.h"
#include "devices/blk.h"
#include "devices/net.h"
#include "devices/rng.h"
#include "devices/serial.h"
#include "devices/vsock.h"
#include "fuzz.h"

#define RAM_SIZE RING_ADDRESS(VIRTIO_MAX_QUEUES)
#define DISK_SIZE MIB
#define PEERS 4
#define TURNS 16

static uint64_t dirty[DIV_ROUND_UP(RAM_SIZE / RAM_PAGE, 64)];
static struct guest_memory memory = { .size = RAM_SIZE, .low_size = RAM_SIZE, .dirty = dirty };
static struct guest_log guest_log;
static struct device_host host = { .memory = &memory, .log = &guest_log };

static struct serial serial;
static struct balloon balloon;
static struct blk blk;
static struct net net;
static struct virtio_device rng;
static struct vsock vsock;
static struct virtio_device *const devices[] = {
	&balloon.virtio, &blk.virtio, &net.virtio, &rng, &vsock.virtio,
};
static struct state as_new[ARRAY_SIZE(devices)];

static struct virtio_device *device;
static struct driver_queue queues[VIRTIO_MAX_QUEUES];
static int peers[PEERS] = { -1, -1, -1, -1 }; /* The host's ends of sockets and the tap. */
static struct error err;

static void run_loop(void)
{
	for (int turn = 0; turn < TURNS && run_once(host.loop, 0);)
		turn++;
}

static void drain(void)
{
	if (device->ops->drain)
		device->ops->drain(device);
}

static void transfer(struct state *state)
{
	serial_transfer(&serial, state);
	virtio_transfer(device, state, 0);
}

/* As a new VMM has it: no driver, and no connection. */
static void unplug(void)
{
	for (size_t i = 0; i < PEERS; i++)
		close_fd(&peers[i]);
	virtio_write(device, VIRTIO_MMIO_STATUS, 0);
	run_until_idle(host.loop);
}

static bool load(const struct state *saved)
{
	struct state state = { .loading = true, .data = saved->data, .size = saved->size };

	unplug();
	transfer(&state);
	if (!accepted(state_result(&state, &err), &err))
		return false;
	serial_restored(&serial);
	virtio_restored(device);
	return true;
}

/* The steps of a script. Each returns false if the VMM would have ended. */

static bool start_driver(struct input *input)
{
	virtio_write(device, VIRTIO_MMIO_DEVICE_FEATURES_SEL, 0);
	uint32_t features = take_number(input, 4) & mmio_read(device, VIRTIO_MMIO_DEVICE_FEATURES);
	driver_start_with(device, features, queues, device->ops->queue_count);
	return true;
}

static bool access_register(struct input *input)
{
	uint64_t offset = take_number(input, 1) * 2;
	virtio_write(device, offset, take_number(input, 4));
	return true;
}

static bool access_uart(struct input *input)
{
	uint8_t how = take_number(input, 1), byte = take_number(input, 1);
	serial_io(&serial, how & 7, &byte, how & 8);
	return true;
}

static void poke(uint64_t address, struct input bytes)
{
	if (address + bytes.size <= RAM_SIZE)
		memcpy(memory.base + address, bytes.data, bytes.size);
}

static bool scribble_on_ring(struct input *input)
{
	uint8_t where = take_number(input, 1);
	const struct vring *ring = &queues[where % device->ops->queue_count].ring;
	uint8_t *part = where & 0x80 ? (uint8_t *)ring->avail : (uint8_t *)ring->desc;
	uint64_t offset = take_number(input, 1);

	poke(part - memory.base + offset, take_piece(input));
	return true;
}

static bool offer_chain(struct input *input)
{
	struct driver_buffer buffers[4];
	uint32_t queue = take_number(input, 1) % device->ops->queue_count;
	size_t count = 1 + take_number(input, 1) % ARRAY_SIZE(buffers);

	for (struct driver_buffer *buffer = buffers; buffer < buffers + count; buffer++) {
		buffer->address = take_number(input, 2) * 4;
		buffer->size = take_number(input, 2);
		buffer->flags = take_number(input, 1) & 7;
		poke(buffer->address, take_piece(input));
	}
	driver_add(&queues[queue], buffers, count);
	virtio_write(device, VIRTIO_MMIO_QUEUE_NOTIFY, queue);
	return true;
}

/* A vsock packet with the fields that the device wants, so that the rest get their turn. */
static bool offer_packet(struct input *input)
{
	if (device != &vsock.virtio)
		return true;
	const struct vsock_connection *c = &vsock.connections[take_number(input, 1) % PEERS];
	struct virtio_vsock_hdr header = { 3, 2, c->guest_port, c->host_port };
	header.type = VIRTIO_VSOCK_TYPE_STREAM;
	header.op = take_number(input, 1) % 8;
	header.len = take_number(input, 2);
	header.flags = take_number(input, 1);
	header.buf_alloc = take_number(input, 2);

	poke(0, (struct input){ (uint8_t *)&header, sizeof(header) });
	driver_add(&queues[1], &(struct driver_buffer){ 0, sizeof(header) + header.len }, 1);
	virtio_serve(device, 1);
	return true;
}

static bool connect_peer(struct input *input)
{
	uint8_t how = take_number(input, 1);
	bool is_console = how & 0x80, is_tap = !is_console && device == &net.virtio;
	int ends[2];

	if (!is_console && !is_tap && device != &vsock.virtio)
		return true;
	require(socketpair(AF_UNIX, (is_tap ? SOCK_DGRAM : SOCK_STREAM) | SOCK_NONBLOCK, 0, ends) ==
		0);
	setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &(int){ 1 }, sizeof(int));
	close_fd(&peers[how % PEERS]);
	peers[how % PEERS] = ends[0];

	if (is_console)
		accepted(serial_join(&serial, ends[1], &err), &err);
	else if (is_tap)
		accepted(net_set_tap(&net, ends[1], &err), &err);
	else
		accepted(vsock_connect(&vsock, ends[1], 1, how & 0x40, &err), &err);
	return true;
}

static bool use_peer(struct input *input)
{
	static char bytes[1 << 16];
	uint8_t how = take_number(input, 1);
	int *peer = &peers[how % PEERS];

	switch (how / PEERS % 5) {
	case 0:
		memset(bytes, how | 1, sizeof(bytes));
		send(*peer, bytes, take_number(input, 2), MSG_NOSIGNAL);
		break;
	case 1:
		recv(*peer, bytes, sizeof(bytes), 0);
		break;
	case 2:
		close_fd(peer);
		break;
	case 3:
		net_hold(&net, how & 1);
		break;
	default:
		vsock_reset_inherited(&vsock);
		require(vsock_count_clients(&vsock) <= VSOCK_MAX_CONNECTIONS);
	}
	return true;
}

static bool run(struct input *input)
{
	(void)input;
	run_loop();
	return true;
}

static bool run_and_check_writes(struct input *input)
{
	static uint8_t before[RAM_SIZE];

	drain();
	memcpy(before, memory.base, RAM_SIZE);
	memset(dirty, 0, sizeof(dirty));
	run(input);
	drain();
	for (uint64_t at = 0; at < RAM_SIZE; at += RAM_PAGE)
		require(ram_is_dirty(&memory, at) ||
			!memcmp(before + at, memory.base + at, RAM_PAGE));
	return true;
}

static bool save_and_load(struct input *input)
{
	auto_state struct state state = { 0 };
	struct input patches = take_piece(input);

	drain();
	transfer(&state);
	patch(state.data, state.size, patches);
	bool loaded = load(&state);
	require(loaded || patches.size);
	return loaded;
}

static bool (*const steps[])(struct input *input) = {
	start_driver, access_register,	    access_uart,   scribble_on_ring,
	offer_chain,  offer_packet,	    connect_peer,  use_peer,
	run,	      run_and_check_writes, save_and_load,
};

static void ignore_interrupt(struct device_host *from, uint32_t line)
{
	(void)from, (void)line;
}

/* A device lasts as long as its process. RAM is on the heap, where ASan knows its bounds. */
static void create_devices(void)
{
	memory.base = aligned_alloc(RAM_PAGE, RAM_SIZE);
	memory.mode = RAM_OWN;
	host.loop = loop_create(&err);
	host.interrupt = ignore_interrupt;
	guest_log_open(&guest_log, open("/dev/null", O_WRONLY | O_CLOEXEC), -1);

	require(serial_init(&serial, &host, 0, &err) == 0 &&
		balloon_init(&balloon, &host, 0, &err) == 0 &&
		blk_init(&blk, &host, 0, sparse_file(DISK_SIZE), &err) == 0 &&
		net_init(&net, &host, 0, &err) == 0 && rng_init(&rng, &host, 0, &err) == 0 &&
		vsock_init(&vsock, &host, 0, &err) == 0);
	for (size_t i = 0; i < ARRAY_SIZE(devices); i++) {
		device = devices[i];
		transfer(&as_new[i]);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	size_t chosen = take_number(&input, 1) % ARRAY_SIZE(devices);

	if (!memory.base)
		create_devices();
	device = devices[chosen];
	memset(memory.base, 0, RAM_SIZE);
	require(load(&as_new[chosen]));

	start_driver(&input);
	while (input.size && steps[take_number(&input, 1) % ARRAY_SIZE(steps)](&input))
		continue;

	/* After a refused state the process would end. This one goes on, from a good state. */
	serial.input_size = 0;
	unplug();
	net_hold(&net, false);
	require(net_set_tap(&net, -1, &err) == 0);
	return 0;
}
