/* Describes the board to the guest. The bindings are in Linux's Documentation/devicetree. */
#include <libfdt.h>
#include <sys/random.h>

#include "arm.h"
#include "base/util.h"
#include "layout.h"

#define GIC_PHANDLE 1
#define SERIAL_CLOCK_HZ 1843200

/* The three cells of an interrupt. */
#define SHARED(line) 0, line, 1
#define PRIVATE(line) 1, line, 4

/* The first failure stays in `result`. */
struct tree {
	void *fdt;
	int result;
};

static void note(struct tree *tree, int result)
{
	tree->result = tree->result ?: result;
}

static void add_bytes(struct tree *tree, const char *name, const void *bytes, size_t size)
{
	note(tree, fdt_property(tree->fdt, name, bytes, (int)size));
}

static void add_text(struct tree *tree, const char *name, const char *text)
{
	add_bytes(tree, name, text, strlen(text) + 1);
}

static void add_cells(struct tree *tree, const char *name, uint32_t *cells, size_t size)
{
	for (size_t i = 0; i < size / sizeof(*cells); i++)
		cells[i] = cpu_to_fdt32(cells[i]);
	add_bytes(tree, name, cells, size);
}

#define CELLS(tree, name, ...)                                                                     \
	add_cells(tree, name, (uint32_t[]){ __VA_ARGS__ }, sizeof((uint32_t[]){ __VA_ARGS__ }))
#define WIDE(value) (uint32_t)((uint64_t)(value) >> 32), (uint32_t)(value)

static void begin(struct tree *tree, const char *name)
{
	note(tree, fdt_begin_node(tree->fdt, name));
}

static void end(struct tree *tree)
{
	note(tree, fdt_end_node(tree->fdt));
}

static void begin_at(struct tree *tree, const char *name, uint64_t address)
{
	char unit[48];
	(void)snprintf(unit, sizeof(unit), "%s@%jx", name, (uintmax_t)address);
	begin(tree, unit);
}

static void begin_device(struct tree *tree, const char *name, const char *compatible,
			 uint32_t address, uint32_t size, uint32_t line)
{
	begin_at(tree, name, address);
	add_text(tree, "compatible", compatible);
	CELLS(tree, "reg", WIDE(address), WIDE(size));
	CELLS(tree, "interrupts", SHARED(line));
}

static void describe_choices(struct tree *tree, const char *cmdline, struct loaded_initrd initrd)
{
	uint8_t seed[40];

	begin(tree, "chosen");
	add_text(tree, "bootargs", cmdline);
	if (initrd.size) {
		CELLS(tree, "linux,initrd-start", WIDE(initrd.address));
		CELLS(tree, "linux,initrd-end", WIDE(initrd.address + initrd.size));
	}
	if (getrandom(seed, sizeof(seed), 0) == sizeof(seed)) {
		add_bytes(tree, "kaslr-seed", seed, 8);
		add_bytes(tree, "rng-seed", seed + 8, sizeof(seed) - 8);
	}
	end(tree);
}

static void describe_ram(struct tree *tree, uint64_t address, uint64_t size)
{
	begin_at(tree, "memory", address);
	add_text(tree, "device_type", "memory");
	CELLS(tree, "reg", WIDE(address), WIDE(size));
	end(tree);
}

static void describe_cpus(struct tree *tree, uint32_t count)
{
	begin(tree, "cpus");
	CELLS(tree, "#address-cells", 1);
	CELLS(tree, "#size-cells", 0);
	for (uint32_t i = 0; i < count; i++) {
		begin_at(tree, "cpu", vcpu_affinity(i));
		add_text(tree, "device_type", "cpu");
		add_text(tree, "compatible", "arm,armv8");
		add_text(tree, "enable-method", "psci");
		CELLS(tree, "reg", (uint32_t)vcpu_affinity(i));
		end(tree);
	}
	end(tree);

	begin(tree, "psci");
	add_text(tree, "compatible", "arm,psci-1.0");
	add_text(tree, "method", "hvc");
	end(tree);

	/* The secure, physical, virtual and hypervisor's timers, on KVM's default lines. */
	begin(tree, "timer");
	add_text(tree, "compatible", "arm,armv8-timer");
	CELLS(tree, "interrupts", PRIVATE(13), PRIVATE(14), PRIVATE(11), PRIVATE(10));
	add_bytes(tree, "always-on", "", 0);
	end(tree);

	begin_at(tree, "interrupt-controller", GIC_DISTRIBUTOR);
	add_text(tree, "compatible", "arm,gic-v3");
	add_bytes(tree, "interrupt-controller", "", 0);
	CELLS(tree, "#interrupt-cells", 3);
	CELLS(tree, "phandle", GIC_PHANDLE);
	CELLS(tree, "reg", WIDE(GIC_DISTRIBUTOR), WIDE(GIC_DISTRIBUTOR_SIZE),
	      WIDE(GIC_REDISTRIBUTORS), WIDE(count * GIC_REDISTRIBUTOR_SIZE));
	end(tree);
}

static void describe_devices(struct tree *tree, uint32_t virtio_slots)
{
	begin_device(tree, "serial", "ns16550a", SERIAL_ADDRESS, SERIAL_SIZE, SERIAL_IRQ);
	CELLS(tree, "clock-frequency", SERIAL_CLOCK_HZ);
	end(tree);

	begin_device(tree, "vmgenid", "microsoft,vmgenid", VMGENID_ADDRESS, VMGENID_SIZE,
		     VMGENID_IRQ);
	end(tree);

	for (uint32_t slot = 0; slot < VIRTIO_SLOT_COUNT; slot++) {
		if (!(virtio_slots & 1U << slot))
			continue;
		begin_device(tree, "virtio", "virtio,mmio",
			     VIRTIO_MMIO_BASE + slot * VIRTIO_MMIO_SIZE, VIRTIO_MMIO_SIZE,
			     VIRTIO_IRQ_BASE + slot);
		add_bytes(tree, "dma-coherent", "", 0);
		end(tree);
	}
}

int device_tree_write(const struct guest_memory *memory, const struct boot_source *source,
		      struct loaded_initrd initrd, struct error *err)
{
	struct tree tree = { guest_memory_at(memory, DEVICE_TREE_ADDRESS, DEVICE_TREE_SIZE) };

	note(&tree, fdt_create(tree.fdt, DEVICE_TREE_SIZE));
	note(&tree, fdt_finish_reservemap(tree.fdt));
	begin(&tree, "");
	add_text(&tree, "compatible", "linux,dummy-virt");
	add_text(&tree, "model", "vmfork");
	CELLS(&tree, "#address-cells", 2);
	CELLS(&tree, "#size-cells", 2);
	CELLS(&tree, "interrupt-parent", GIC_PHANDLE);

	describe_choices(&tree, source->cmdline, initrd);
	describe_ram(&tree, HIGH_RAM_START, memory->low_size - HIGH_RAM_START);
	if (memory->size > memory->low_size)
		describe_ram(&tree, MEMORY_HOLE_END, memory->size - memory->low_size);
	describe_cpus(&tree, source->cpus);
	describe_devices(&tree, source->virtio_slots);
	end(&tree);
	note(&tree, fdt_finish(tree.fdt));
	if (tree.result < 0)
		return error_set(err, EINVAL, "writing the device tree: %s",
				 fdt_strerror(tree.result));
	return 0;
}
