/* The tables of a hardware-reduced ACPI machine: CPUs, devices, VMGenID, power-off and reset. */
#include <string.h>

#include "aml.h"
#include "base/util.h"
#include "layout.h"
#include "x86.h"

#define OEM_ID "VMFORK"
#define RSDP_ROOM 64

struct table_header {
	char signature[4];
	uint32_t length;
	uint8_t revision;
	uint8_t checksum;
	char oem_id[6];
	char oem_table_id[8];
	uint32_t oem_revision;
	char creator_id[4];
	uint32_t creator_revision;
} __attribute__((packed));

struct rsdp {
	char signature[8];
	uint8_t checksum; /* Of the fields up to `length`. */
	char oem_id[6];
	uint8_t revision;
	uint32_t rsdt;
	uint32_t length;
	uint64_t xsdt;
	uint8_t extended_checksum;
	uint8_t reserved[3];
} __attribute__((packed));

struct generic_address {
	uint8_t space;
	uint8_t bit_width;
	uint8_t bit_offset;
	uint8_t access_size;
	uint64_t address;
} __attribute__((packed));

#define BYTE_PORT(port) { .space = 1, .bit_width = 8, .access_size = 1, .address = (port) }

/* After the header. What is unused describes hardware that a reduced machine does not have. */
struct fadt {
	uint8_t unused_1[73];
	uint16_t boot_flags;
	uint8_t unused_2;
	uint32_t flags;
	struct generic_address reset_register;
	uint8_t reset_value;
	uint8_t unused_3[11];
	uint64_t dsdt;
	uint8_t unused_4[96];
	struct generic_address sleep_control;
	struct generic_address sleep_status;
	uint64_t hypervisor_id;
} __attribute__((packed));

_Static_assert(sizeof(struct table_header) + sizeof(struct fadt) == 276, "FADT revision 6");

#define FADT_BOOT_NO_VGA (1 << 2)
#define FADT_BOOT_NO_CMOS_RTC (1 << 5)
#define FADT_NO_FIXED_BUTTONS (3 << 4)
#define FADT_RESET_REGISTER (1 << 10)
#define FADT_HARDWARE_REDUCED (1 << 20)

#define MADT_LOCAL_APIC 0
#define MADT_IOAPIC 1
#define NOTIFY_STATUS_CHANGED 0x80

static uint8_t checksum(const void *bytes, size_t size)
{
	uint8_t sum = 0;
	for (size_t i = 0; i < size; i++)
		sum += ((const uint8_t *)bytes)[i];
	return (uint8_t)-sum;
}

static size_t table_open(struct aml *aml, const char *signature, uint8_t revision)
{
	struct table_header header = {
		.revision = revision,
		.oem_id = OEM_ID,
		.oem_table_id = OEM_ID "  ",
		.creator_id = "VMFK",
	};
	memcpy(header.signature, signature, sizeof(header.signature));

	size_t start = aml->size = roundup(aml->size, 16);
	aml_bytes(aml, &header, sizeof(header));
	return start;
}

/* Returns the table's guest address. */
static uint64_t table_close(struct aml *aml, size_t start)
{
	struct table_header *header = (void *)(aml->bytes + start);
	header->length = (uint32_t)(aml->size - start);
	header->checksum = checksum(header, header->length);
	return ACPI_TABLES + start;
}

static size_t device_open(struct aml *aml, const char *name, const char *hardware_id, uint32_t uid)
{
	size_t device = aml_open(aml, AML_DEVICE);
	aml_path(aml, name);
	aml_name_string(aml, "_HID", hardware_id);
	aml_name_integer(aml, "_UID", uid);
	return device;
}

static void describe_virtio(struct aml *aml, uint32_t slot)
{
	const char name[] = { 'V', 'I', 'O', (char)('0' + slot), '\0' };
	size_t device = device_open(aml, name, "LNRO0005", slot);
	aml_resources(aml, (struct aml_resources){
				   .irq = VIRTIO_IRQ_BASE + slot,
				   .memory = VIRTIO_MMIO_BASE + slot * VIRTIO_MMIO_SIZE,
				   .memory_size = VIRTIO_MMIO_SIZE,
			   });
	aml_close(aml, device);
}

static void describe_serial(struct aml *aml)
{
	size_t device = device_open(aml, "COM1", "PNP0501", 0);
	aml_resources(aml, (struct aml_resources){
				   .irq = SERIAL_IRQ,
				   .port = SERIAL_PORT,
				   .port_count = SERIAL_PORT_COUNT,
			   });
	aml_close(aml, device);
}

/* The id itself, and a generic event device whose interrupt announces a new one. */
static void describe_vmgenid(struct aml *aml)
{
	size_t device = device_open(aml, "VGEN", "VMGENCTR", 0);
	aml_name_string(aml, "_CID", "VM_Gen_Counter");
	aml_name_string(aml, "_DDN", "VM_Gen_Counter");
	aml_name_pair(aml, "ADDR", VMGENID_ADDRESS, 0);
	aml_close(aml, device);

	device = device_open(aml, "GED_", "ACPI0013", 0);
	aml_resources(aml, (struct aml_resources){ .irq = VMGENID_IRQ });
	size_t method = aml_open(aml, AML_METHOD);
	aml_path(aml, "_EVT");
	aml_raw(aml, 1, 1); /* One argument. */
	aml_raw(aml, AML_NOTIFY, 1);
	aml_path(aml, "VGEN");
	aml_integer(aml, NOTIFY_STATUS_CHANGED);
	aml_close(aml, method);
	aml_close(aml, device);
}

static uint64_t write_dsdt(struct aml *aml, uint32_t virtio_slots)
{
	size_t table = table_open(aml, "DSDT", 2);
	aml_name_pair(aml, "_S5_", ACPI_SLEEP_TYPE_OFF, 0);

	size_t scope = aml_open(aml, AML_SCOPE);
	aml_path(aml, "\\_SB_");
	describe_serial(aml);
	describe_vmgenid(aml);
	for (uint32_t slot = 0; slot < VIRTIO_SLOT_COUNT; slot++)
		if (virtio_slots & 1U << slot)
			describe_virtio(aml, slot);
	aml_close(aml, scope);
	return table_close(aml, table);
}

static uint64_t write_fadt(struct aml *aml, uint64_t dsdt)
{
	struct fadt fadt = {
		.boot_flags = FADT_BOOT_NO_VGA | FADT_BOOT_NO_CMOS_RTC,
		.flags = FADT_NO_FIXED_BUTTONS | FADT_RESET_REGISTER | FADT_HARDWARE_REDUCED,
		.reset_register = BYTE_PORT(I8042_COMMAND_PORT),
		.reset_value = RESET_COMMAND,
		.dsdt = dsdt,
		.sleep_control = BYTE_PORT(ACPI_SLEEP_PORT),
		.sleep_status = BYTE_PORT(ACPI_SLEEP_PORT),
	};
	size_t table = table_open(aml, "FACP", 6);
	aml_bytes(aml, &fadt, sizeof(fadt));
	return table_close(aml, table);
}

static uint64_t write_madt(struct aml *aml, uint32_t cpus)
{
	size_t table = table_open(aml, "APIC", 5);
	aml_raw(aml, LAPIC_ADDRESS, 4);
	aml_raw(aml, 0, 4); /* Flags: the PICs are not to be used. */

	for (uint32_t i = 0; i < cpus; i++) {
		/* Type, length, processor, APIC id, and "enabled" as 32 bits. */
		const uint8_t entry[] = { MADT_LOCAL_APIC, 8, (uint8_t)i, (uint8_t)i, 1, 0, 0, 0 };
		aml_bytes(aml, entry, sizeof(entry));
	}

	aml_bytes(aml, (const uint8_t[]){ MADT_IOAPIC, 12, 0, 0 }, 4);
	aml_raw(aml, IOAPIC_ADDRESS, 4);
	aml_raw(aml, 0, 4); /* Its first interrupt line. */
	return table_close(aml, table);
}

void acpi_write_tables(struct guest_memory *memory, uint32_t cpus, uint32_t virtio_slots)
{
	struct aml aml = { .size = RSDP_ROOM, .capacity = HIGH_RAM_START - ACPI_TABLES };
	aml.bytes = guest_memory_at(memory, ACPI_TABLES, aml.capacity);

	uint64_t fadt = write_fadt(&aml, write_dsdt(&aml, virtio_slots));
	uint64_t madt = write_madt(&aml, cpus);
	size_t xsdt = table_open(&aml, "XSDT", 1);
	aml_raw(&aml, fadt, 8);
	aml_raw(&aml, madt, 8);

	struct rsdp rsdp = {
		.signature = "RSD PTR ",
		.oem_id = OEM_ID,
		.revision = 2,
		.length = sizeof(rsdp),
		.xsdt = table_close(&aml, xsdt),
	};
	rsdp.checksum = checksum(&rsdp, offsetof(struct rsdp, length));
	rsdp.extended_checksum = checksum(&rsdp, sizeof(rsdp));
	memcpy(aml.bytes, &rsdp, sizeof(rsdp));
}
