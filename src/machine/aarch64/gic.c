/*
 * KVM's GICv3: see Documentation/virt/kvm/devices/arm-vgic-v3.rst in Linux. It has no ITS, and so
 * keeps no tables in guest RAM, where the dirty log would miss them.
 */
#include "arm.h"
#include "base/util.h"
#include "layout.h"

#define DISTRIBUTOR KVM_DEV_ARM_VGIC_GRP_DIST_REGS
#define REDISTRIBUTOR KVM_DEV_ARM_VGIC_GRP_REDIST_REGS
#define INTERFACE KVM_DEV_ARM_VGIC_GRP_CPU_SYSREGS
#define LEVELS KVM_DEV_ARM_VGIC_GRP_LEVEL_INFO

#define SGI_FRAME 0x10000
#define TO_CLEAR 0x80 /* From a register that sets bits to the one that clears them. */
#define ICC(crn, crm, op2) (3 << 14 | (crn) << 7 | (crm) << 3 | (op2))
#define ICC_CTLR ICC(12, 12, 4)
#define ICC_AP0R0 ICC(12, 8, 4)
#define ICC_AP1R0 ICC(12, 9, 0)
#define PRIORITY_BITS(ctlr) (((ctlr) >> 8 & 7) + 1)

struct registers {
	uint32_t group, first;
	uint32_t more;	/* The words that follow the first. */
	bool only_sets; /* Writing it clears no bit, and KVM starts with some set. */
};

/*
 * In the order of a restore. KVM wants IIDR first. An interrupt's trigger comes before its level
 * and its pending latch, whose meaning depends on that.
 */
static const struct registers shared[] = {
	{ DISTRIBUTOR, 0x8 },		 /* IIDR */
	{ DISTRIBUTOR, 0x0 },		 /* CTLR */
	{ DISTRIBUTOR, 0x10 },		 /* STATUSR */
	{ DISTRIBUTOR, 0x84 },		 /* IGROUPR1 */
	{ DISTRIBUTOR, 0x6100, 63 },	 /* IROUTER32 to 63 */
	{ DISTRIBUTOR, 0xc08, 1 },	 /* ICFGR2 and 3 */
	{ DISTRIBUTOR, 0x420, 7 },	 /* IPRIORITYR8 to 15 */
	{ DISTRIBUTOR, 0x104, 0, true }, /* ISENABLER1 */
	{ LEVELS, 32 },
	{ DISTRIBUTOR, 0x204 }, /* ISPENDR1 */
	{ DISTRIBUTOR, 0x304 }, /* ISACTIVER1 */
};

static const struct registers of_each_vcpu[] = {
	{ REDISTRIBUTOR, 0x10 },		       /* STATUSR */
	{ REDISTRIBUTOR, SGI_FRAME + 0x80 },	       /* IGROUPR0 */
	{ REDISTRIBUTOR, SGI_FRAME + 0xc04 },	       /* ICFGR1 */
	{ REDISTRIBUTOR, SGI_FRAME + 0x400, 7 },       /* IPRIORITYR0 to 7 */
	{ REDISTRIBUTOR, SGI_FRAME + 0x100, 0, true }, /* ISENABLER0 */
	{ LEVELS, 0 },
	{ REDISTRIBUTOR, SGI_FRAME + 0x200 }, /* ISPENDR0 */
	{ REDISTRIBUTOR, SGI_FRAME + 0x300 }, /* ISACTIVER0 */
	{ INTERFACE, ICC(12, 12, 5) },	      /* SRE */
	{ INTERFACE, ICC_CTLR },
	{ INTERFACE, ICC(12, 12, 6) }, /* IGRPEN0 */
	{ INTERFACE, ICC(12, 12, 7) }, /* IGRPEN1 */
	{ INTERFACE, ICC(4, 6, 0) },   /* PMR */
	{ INTERFACE, ICC(12, 8, 3) },  /* BPR0 */
	{ INTERFACE, ICC(12, 12, 3) }, /* BPR1 */
};

/* KVM uses 32 or 64 bits of `value`, according to the group. */
static int call(const struct machine *machine, unsigned long request, uint32_t group,
		uint64_t attribute, uint64_t *value, struct error *err)
{
	struct kvm_device_attr argument = { 0, group, attribute, (uintptr_t)value };
	if (ioctl(machine->arch.gic, request, &argument) < 0)
		return error_errno(err, "the GIC's attribute %#jx of group %u",
				   (uintmax_t)attribute, group);
	return 0;
}

static int set(const struct machine *machine, uint32_t group, uint64_t attribute, uint64_t value,
	       struct error *err)
{
	return call(machine, KVM_SET_DEVICE_ATTR, group, attribute, &value, err);
}

int gic_create(struct machine *machine, struct error *err)
{
	struct kvm_create_device device = { .type = KVM_DEV_TYPE_ARM_VGIC_V3 };
	if (ioctl(machine->fd, KVM_CREATE_DEVICE, &device) < 0)
		return errno == ENODEV ? error_set(err, ENOTSUP, "this host has no GICv3")
				       : error_errno(err, "creating the GIC");
	machine->arch.gic = (int)device.fd;
	return 0;
}

int gic_start(const struct machine *machine, struct error *err)
{
	uint32_t address = KVM_DEV_ARM_VGIC_GRP_ADDR;

	if (set(machine, address, KVM_VGIC_V3_ADDR_TYPE_DIST, GIC_DISTRIBUTOR, err) < 0 ||
	    set(machine, address, KVM_VGIC_V3_ADDR_TYPE_REDIST, GIC_REDISTRIBUTORS, err) < 0 ||
	    set(machine, KVM_DEV_ARM_VGIC_GRP_NR_IRQS, 0, GIC_INTERRUPTS, err) < 0)
		return error_result(err);
	return set(machine, KVM_DEV_ARM_VGIC_GRP_CTRL, KVM_DEV_ARM_VGIC_CTRL_INIT, 0, err);
}

static int transfer_one(const struct machine *machine, struct state *state, uint32_t group,
			uint64_t attribute, bool only_sets, struct error *err)
{
	uint64_t value = 0;

	if (!state->loading &&
	    call(machine, KVM_GET_DEVICE_ATTR, group, attribute, &value, err) < 0)
		return error_result(err);
	state_field(state, value);
	if (!state->loading)
		return 0;
	if (state_result(state, err) < 0 ||
	    (only_sets && set(machine, group, attribute + TO_CLEAR, ~value, err) < 0))
		return error_result(err);
	return set(machine, group, attribute, value, err);
}

static int transfer_all(const struct machine *machine, struct state *state, uint64_t vcpu,
			const struct registers *list, size_t count, struct error *err)
{
	for (const struct registers *each = list; each < list + count; each++)
		for (uint64_t i = 0; i <= each->more; i++)
			if (transfer_one(machine, state, each->group, vcpu | (each->first + 4 * i),
					 each->only_sets, err) < 0)
				return error_result(err);
	return 0;
}

/* There is a bit for each priority that can preempt, of which there are 32 to 128. */
static int transfer_active_priorities(const struct machine *machine, struct state *state,
				      uint64_t vcpu, struct error *err)
{
	uint64_t ctlr = 0;
	if (call(machine, KVM_GET_DEVICE_ATTR, INTERFACE, vcpu | ICC_CTLR, &ctlr, err) < 0)
		return error_result(err);

	uint32_t count = (1U << MIN(PRIORITY_BITS(ctlr), 7)) / 32;
	for (uint32_t i = 0; i < count; i++)
		if (transfer_one(machine, state, INTERFACE, vcpu | (ICC_AP0R0 + i), false, err) <
			    0 ||
		    transfer_one(machine, state, INTERFACE, vcpu | (ICC_AP1R0 + i), false, err) < 0)
			return error_result(err);
	return 0;
}

int gic_transfer(const struct machine *machine, struct state *state, struct error *err)
{
	state_section(state, "GICD", 0);
	if (transfer_all(machine, state, 0, shared, ARRAY_SIZE(shared), err) < 0)
		return error_result(err);

	for (uint32_t i = 0; i < machine->vcpu_count; i++) {
		uint64_t vcpu = vcpu_affinity(i) << KVM_DEV_ARM_VGIC_V3_MPIDR_SHIFT;
		state_section(state, "GICR", i);
		if (transfer_all(machine, state, vcpu, of_each_vcpu, ARRAY_SIZE(of_each_vcpu),
				 err) < 0 ||
		    transfer_active_priorities(machine, state, vcpu, err) < 0)
			return error_result(err);
	}
	return 0;
}
