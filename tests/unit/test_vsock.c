#include "fake_driver.h"

#include <sys/socket.h>

#include "base/io.h"
#include "devices/vsock_connection.h"
#include "wire/agent_protocol.h"

#define RX MIB
#define TX (2 * MIB)
#define HEADER_SIZE sizeof(struct virtio_vsock_hdr)
#define CHUNK (32 * KIB)

static struct guest_memory memory;
static struct device_host host;
static struct driver_queue queues[2];
static struct vsock vsock;
static struct error err;
static int client;
static struct vsock_ports ports;
static uint8_t pattern[2 * VSOCK_BUFFER_SIZE];

static void interrupt(struct device_host *from, uint32_t line)
{
	(void)from;
	(void)line;
}

static void create_device(void)
{
	memset(&vsock, 0, sizeof(vsock));
	host = (struct device_host){ &memory, NULL, loop_create(&err), interrupt };
	assert_int_equal(vsock_init(&vsock, &host, 0, &err), 0);
}

static void destroy_device(void)
{
	for_each_connection (c, &vsock)
		connection_free(c);
	for (int i = 0; i < VIRTIO_MAX_QUEUES; i++)
		close(vsock.virtio.kicks[i].watch.fd);
	close(host.loop);
}

/* The guest offers one buffer at a time, so that every packet lands at RX. */
static void offer_buffer(void)
{
	driver_add(&queues[VSOCK_QUEUE_RX], &(struct driver_buffer){ RX, 4096, VRING_DESC_F_WRITE },
		   1);
	virtio_kick(&vsock.virtio, VSOCK_QUEUE_RX);
}

static struct virtio_vsock_hdr guest_expect(uint16_t op)
{
	struct virtio_vsock_hdr header;
	uint32_t size = driver_wait(&queues[VSOCK_QUEUE_RX], host.loop);
	memcpy(&header, memory.base + RX, sizeof(header));
	assert_int_equal(header.op, op);
	assert_int_equal(size, sizeof(header) + header.len);
	offer_buffer();
	return header;
}

static void guest_expect_nothing(void)
{
	run_until_idle(host.loop);
	assert_false(driver_has_used(&queues[VSOCK_QUEUE_RX]));
}

static void guest_send(struct vsock_ports to, uint16_t op, const void *data, uint32_t size)
{
	struct virtio_vsock_hdr header = {
		.src_cid = vsock.config.guest_cid,
		.dst_cid = 2,
		.src_port = to.guest,
		.dst_port = to.host,
		.len = size,
		.type = VIRTIO_VSOCK_TYPE_STREAM,
		.op = op,
		.buf_alloc = 4096,
	};
	memcpy(memory.base + TX, &header, sizeof(header));
	memcpy(memory.base + TX + sizeof(header), data, size);
	driver_add(&queues[VSOCK_QUEUE_TX], &(struct driver_buffer){ TX, HEADER_SIZE + size }, 1);
	virtio_kick(&vsock.virtio, VSOCK_QUEUE_TX);
	driver_wait(&queues[VSOCK_QUEUE_TX], host.loop);
}

static void guest_send_pattern(size_t size)
{
	for (size_t sent = 0; sent < size; sent += CHUNK)
		guest_send(ports, VIRTIO_VSOCK_OP_RW, pattern + sent, CHUNK);
}

/* The client connects before the driver loads, as it may while a VM boots. */
static int set_up(void **state)
{
	(void)state;
	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = i % 251;
	ram_create(&memory, VM_MIN_MEMORY);
	create_device();

	int pair[2];
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
	assert_int_equal(setsockopt(pair[1], SOL_SOCKET, SO_SNDBUF, &(int){ 4096 }, sizeof(int)),
			 0);
	client = pair[0];
	assert_int_equal(vsock_connect(&vsock, pair[1], AGENT_PORT, false, &err), 0);
	driver_start(&vsock.virtio, queues, 2);
	offer_buffer();
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	destroy_device();
	close(client);
	ram_destroy(&memory);
	return 0;
}

static void start_agent_and_accept(void)
{
	guest_send((struct vsock_ports){ HOST_PORT_LOG, 5000 }, VIRTIO_VSOCK_OP_REQUEST, "", 0);
	struct virtio_vsock_hdr request = guest_expect(VIRTIO_VSOCK_OP_REQUEST);
	assert_int_equal(guest_expect(VIRTIO_VSOCK_OP_RESPONSE).src_port, HOST_PORT_LOG);
	ports = (struct vsock_ports){ request.src_port, request.dst_port };
	guest_send(ports, VIRTIO_VSOCK_OP_RESPONSE, "", 0);
}

static void a_connection_is_held_back_until_the_agent_is_up(void **state)
{
	(void)state;
	guest_expect_nothing();
	start_agent_and_accept();
	assert_int_equal(ports.guest, AGENT_PORT);
}

static void data_flows_both_ways(void **state)
{
	(void)state;
	char text[8];
	start_agent_and_accept();
	assert_int_equal(write_full(client, "ping", 4), 0);
	assert_int_equal(guest_expect(VIRTIO_VSOCK_OP_RW).len, 4);
	assert_memory_equal(memory.base + RX + HEADER_SIZE, "ping", 4);

	guest_send(ports, VIRTIO_VSOCK_OP_RW, "pong", 4);
	assert_int_equal(read(client, text, sizeof(text)), 4);
	assert_memory_equal(text, "pong", 4);
}

static void overrunning_the_credit_resets_the_connection(void **state)
{
	(void)state;
	start_agent_and_accept();
	guest_send_pattern(VSOCK_BUFFER_SIZE + CHUNK);
	assert_int_equal(guest_expect(VIRTIO_VSOCK_OP_RST).src_port, ports.host);
	assert_int_equal(send(client, "x", 1, MSG_NOSIGNAL), -1);
	assert_int_equal(errno, EPIPE);
}

static void a_slow_reader_gets_the_whole_backlog(void **state)
{
	(void)state;
	start_agent_and_accept();
	guest_send_pattern(VSOCK_BUFFER_SIZE);
	assert_true(vsock.connections[0].backlog_size > 0);

	for (size_t done = 0; done < VSOCK_BUFFER_SIZE;) {
		uint8_t part[1000];
		run_until_idle(host.loop);
		ssize_t size = read(client, part, sizeof(part));
		assert_true(size > 0);
		assert_memory_equal(part, pattern + done, size);
		done += size;
	}
	assert_true(guest_expect(VIRTIO_VSOCK_OP_CREDIT_UPDATE).fwd_cnt > 0);
}

static void loaded_connections_stay_silent_until_they_are_reset(void **state)
{
	(void)state;
	start_agent_and_accept();
	auto_state struct state saved = { 0 };
	auto_state struct state loaded = { 0 };
	auto_fd int file = sparse_file(0);
	virtio_transfer(&vsock.virtio, &saved, 0);
	assert_int_equal(state_write(&saved, file, &err), 0);
	assert_int_equal(vsock.connections[0].kind, VSOCK_SOCKET);

	destroy_device();
	create_device();
	assert_int_equal(state_read(&loaded, file, &err), 0);
	virtio_transfer(&vsock.virtio, &loaded, 0);
	assert_int_equal(state_result(&loaded, &err), 0);
	virtio_restored(&vsock.virtio);
	guest_send(ports, VIRTIO_VSOCK_OP_RW, "lost", 4);
	guest_expect_nothing();
	assert_int_equal(vsock.connections[0].kind, VSOCK_INHERITED);

	vsock_reset_inherited(&vsock);
	assert_int_equal(guest_expect(VIRTIO_VSOCK_OP_RST).src_port, ports.host);
	guest_expect_nothing();
	assert_null(connection_find(&vsock, ports));
	assert_int_equal(vsock.connections[1].kind, VSOCK_LOG);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_connection_is_held_back_until_the_agent_is_up),
		TEST(data_flows_both_ways),
		TEST(overrunning_the_credit_resets_the_connection),
		TEST(a_slow_reader_gets_the_whole_backlog),
		TEST(loaded_connections_stay_silent_until_they_are_reset),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
