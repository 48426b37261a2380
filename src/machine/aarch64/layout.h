/* The board's addresses. Snapshots depend on these, so none may change. */
#pragma once

#include "machine/layout.h"

/* Guest-physical, in RAM. The guest is told of none below HIGH_RAM_START, where VMGenID is. */
#define DEVICE_TREE_ADDRESS HIGH_RAM_START
#define DEVICE_TREE_SIZE 0x10000
#define KERNEL_BASE 0x200000

/* Guest-physical, in the hole below 4 GiB. */
#define SERIAL_ADDRESS 0xe0000000U
#define SERIAL_SIZE 8
#define GIC_DISTRIBUTOR 0xf0000000U
#define GIC_DISTRIBUTOR_SIZE 0x10000U
#define GIC_REDISTRIBUTORS 0xf0010000U
#define GIC_REDISTRIBUTOR_SIZE 0x20000U /* For each vCPU. */

/* The 32 private interrupts of each vCPU, and 32 shared ones. */
#define GIC_INTERRUPTS 64
