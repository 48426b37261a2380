"""What KVM alone takes to start a VM."""

import time
from pathlib import Path

from scenarios import Plan, Sample, Series
from vmfork import Vmfork

from vmm import Vmm, built, first_line

NAME = "floor"
TITLE = "a bare KVM_CREATE_VM, memory slot, vCPU and first instruction"
SIDE = "kvm"


def measure(_: Vmfork, __: list[Vmm], plan: Plan, ___: Path) -> dict[str, Series]:
    samples = []
    for _round in range(plan.samples):
        time.sleep(plan.tail_s)
        microseconds = float(first_line(built("bench-floor"), plan.memory_mib))
        samples.append(Sample({"first_instruction_ms": microseconds / 1000}))
    return {SIDE: Series(samples)}
