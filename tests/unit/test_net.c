/* virtio-net, with a socket that keeps frames apart in place of the tap. */
#include <sys/socket.h>

#include "devices/net.h"
#include "fake_driver.h"

#define RX 0
#define TX 1
#define BUFFERS UINT64_C(0x100000)
#define BUFFER(index) (BUFFERS + (index) * RAM_PAGE)
#define MERGING (1U << VIRTIO_NET_F_MRG_RXBUF)

static struct guest_memory memory;
static struct device_host host;
static struct net net;
static struct driver_queue queues[2];
static struct error err;
static int wire, interrupts;
static uint8_t frame[1200];

static void count_interrupt(struct device_host *unused, uint32_t line)
{
	(void)unused;
	(void)line;
	interrupts++;
}

static void plug_in(void)
{
	int pair[2];
	assert_int_equal(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, pair), 0);
	assert_int_equal(net_set_tap(&net, pair[0], &err), 0);
	close_fd(&wire);
	wire = pair[1];
}

static int set_up(void **state)
{
	(void)state;
	ram_create(&memory, VM_MIN_MEMORY);
	host = (struct device_host){ &memory, NULL, loop_create(&err), count_interrupt };
	net = (struct net){ 0 };
	wire = -1;
	interrupts = 0;
	assert_int_equal(net_init(&net, &host, 1, &err), 0);
	plug_in();
	driver_start_with(&net.virtio, MERGING, queues, 2);
	for (size_t i = 0; i < sizeof(frame); i++)
		frame[i] = (uint8_t)(i % 251);
	return 0;
}

static int tear_down(void **state)
{
	(void)state;
	net_set_tap(&net, -1, &err);
	for (size_t i = 0; i < ARRAY_SIZE(queues); i++)
		close(net.virtio.kicks[i].watch.fd);
	close(wire);
	close(host.loop);
	ram_destroy(&memory);
	return 0;
}

static void offer(uint32_t queue, uint64_t address, uint32_t size)
{
	struct driver_buffer buffer = { address, size, queue == RX ? VRING_DESC_F_WRITE : 0 };
	driver_add(&queues[queue], &buffer, 1);
	virtio_kick(&net.virtio, queue);
	run_until_idle(host.loop);
}

static void send_frame(size_t size)
{
	assert_int_equal(write(wire, frame, size), size);
	run_until_idle(host.loop);
}

static void a_frame_is_spread_over_buffers_and_counts_them(void **state)
{
	(void)state;
	for (int i = 0; i < 8; i++)
		offer(RX, BUFFER(i), 500);
	send_frame(1200);
	send_frame(100);

	static const uint32_t sizes[] = { 500, 500, 200, 100 };
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		assert_int_equal(driver_wait(&queues[RX], host.loop), sizes[i]);
		assert_true(ram_is_dirty(&memory, BUFFER(i)));
	}
	assert_false(driver_has_used(&queues[RX]));
	assert_false(ram_is_dirty(&memory, BUFFER(4)));

	const struct virtio_net_hdr_v1 *first = (void *)(memory.base + BUFFER(0));
	const struct virtio_net_hdr_v1 *second = (void *)(memory.base + BUFFER(3));
	assert_int_equal(first->num_buffers, 3);
	assert_int_equal(second->num_buffers, 1);
	assert_memory_equal(first + 1, frame + sizeof(*first), 500 - sizeof(*first));
	assert_memory_equal(memory.base + BUFFER(2), frame + 1000, 200);
	assert_true(net.last_frame_at > 0);
}

static void a_frame_waits_in_the_tap_until_any_frame_would_fit(void **state)
{
	(void)state;
	send_frame(1200);
	for (int i = 0; i < 3; i++)
		offer(RX, BUFFER(i), 500);
	assert_false(driver_has_used(&queues[RX]));
	offer(RX, BUFFER(3), 500);
	assert_int_equal(driver_wait(&queues[RX], host.loop), 500);
}

static void without_merging_a_frame_takes_one_chain(void **state)
{
	(void)state;
	driver_start(&net.virtio, queues, 2);
	offer(RX, BUFFER(0), 600);
	offer(RX, BUFFER(1), 600);
	send_frame(1200);
	assert_int_equal(driver_wait(&queues[RX], host.loop), 600);
	assert_false(driver_has_used(&queues[RX]));
}

static void held_traffic_is_delivered_when_it_is_admitted(void **state)
{
	(void)state;
	offer(RX, BUFFER(0), 2000);
	net_hold(&net, true);
	send_frame(100);
	assert_false(driver_has_used(&queues[RX]));
	net_hold(&net, false);
	assert_int_equal(driver_wait(&queues[RX], host.loop), 100);
}

static void frames_are_sent_whole_or_dropped_when_the_link_is_down(void **state)
{
	(void)state;
	uint8_t received[2000];
	memcpy(memory.base + BUFFERS, frame, sizeof(frame));
	driver_add(&queues[TX], (struct driver_buffer[]){ { BUFFERS, 12 }, { BUFFERS + 12, 88 } },
		   2);
	virtio_kick(&net.virtio, TX);
	driver_wait(&queues[TX], host.loop);
	assert_int_equal(read(wire, received, sizeof(received)), 100);
	assert_memory_equal(received, frame, 100);

	uint64_t sent_at = net.last_frame_at;
	net_set_tap(&net, -1, &err);
	offer(TX, BUFFERS, 100);
	driver_wait(&queues[TX], host.loop);
	assert_int_equal(net.last_frame_at, sent_at);
}

static void the_guest_is_told_of_its_link_now_and_in_a_clone(void **state)
{
	(void)state;
	auto_state struct state saved = { 0 };
	auto_fd int file = sparse_file(0);
	virtio_transfer(&net.virtio, &saved, 0);
	assert_int_equal(state_write(&saved, file, &err), 0);

	net_set_tap(&net, -1, &err);
	run_until_idle(host.loop);
	assert_int_equal(interrupts, 1);
	assert_int_equal(net.config.status, 0);
	assert_int_equal(mmio_read(&net.virtio, VIRTIO_MMIO_INTERRUPT_STATUS),
			 VIRTIO_MMIO_INT_CONFIG);

	for (int has_tap = 0; has_tap < 2; has_tap++) {
		auto_state struct state loaded = { 0 };
		if (has_tap)
			plug_in();
		assert_int_equal(state_read(&loaded, file, &err), 0);
		virtio_transfer(&net.virtio, &loaded, 0);
		assert_int_equal(state_result(&loaded, &err), 0);
		assert_int_equal(net.virtio.interrupt_status, has_tap ? 0 : VIRTIO_MMIO_INT_CONFIG);
	}
}

static void a_buffer_with_no_room_for_a_header_breaks_the_device(void **state)
{
	(void)state;
	offer(RX, BUFFER(0), 500);
	offer(RX, BUFFER(1), 11);
	send_frame(100);
	assert_false(driver_has_used(&queues[RX]));
	assert_true(mmio_read(&net.virtio, VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET);
}

/* Each chain is as long as one can be, and they add up to no frame. */
static void a_ring_of_tiny_segments_stays_in_bounds(void **state)
{
	(void)state;
	struct vring_desc *table = (void *)(memory.base + BUFFER(8));
	for (uint16_t i = 0; i < VIRTQ_MAX_SEGMENTS; i++)
		table[i] = (struct vring_desc){
			BUFFERS + i, i < 12,
			VRING_DESC_F_WRITE | (i + 1 < VIRTQ_MAX_SEGMENTS ? VRING_DESC_F_NEXT : 0),
			i + 1
		};
	for (int i = 0; i < RING_SIZE; i++)
		driver_add(&queues[RX],
			   &(struct driver_buffer){ BUFFER(8), VIRTQ_MAX_SEGMENTS * sizeof(*table),
						    VRING_DESC_F_INDIRECT },
			   1);
	send_frame(1200);
	assert_int_equal(queues[RX].ring.used->idx, 2);
}

#define test(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		test(a_frame_is_spread_over_buffers_and_counts_them),
		test(a_frame_waits_in_the_tap_until_any_frame_would_fit),
		test(without_merging_a_frame_takes_one_chain),
		test(held_traffic_is_delivered_when_it_is_admitted),
		test(frames_are_sent_whole_or_dropped_when_the_link_is_down),
		test(the_guest_is_told_of_its_link_now_and_in_a_clone),
		test(a_buffer_with_no_room_for_a_header_breaks_the_device),
		test(a_ring_of_tiny_segments_stays_in_bounds),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
