/* The PC's addresses. Snapshots depend on these, so none may change. */
#pragma once

#include "machine/layout.h"

/* Guest-physical, in RAM. */
#define BDA_RESET_FLAG 0x472
#define BOOT_GDT 0x500
#define BOOT_PARAMS 0x7000
#define BOOT_STACK_TOP 0x9000
#define BOOT_PAGE_TABLES 0x9000
#define BOOT_CMDLINE 0x20000
#define LOW_RAM_END 0x9fc00
#define ACPI_TABLES 0xe0000

/* Guest-physical, in the hole below 4 GiB. */
#define IOAPIC_ADDRESS 0xfec00000U
#define LAPIC_ADDRESS 0xfee00000U
#define KVM_TSS_ADDRESS 0xfffbd000U

/* I/O ports, and the values that act on them. */
#define I8042_COMMAND_PORT 0x64
#define RESET_COMMAND 0xfe
#define SERIAL_PORT 0x3f8
#define SERIAL_PORT_COUNT 8
#define ACPI_SLEEP_PORT 0x600
#define ACPI_SLEEP_TYPE_OFF 5
#define ACPI_SLEEP_COMMAND_OFF (ACPI_SLEEP_TYPE_OFF << 2 | 1 << 5)
