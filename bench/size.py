"""Whether a fork slows down with RAM that the guest does not use."""

import sys
import time
from contextlib import ExitStack
from pathlib import Path

from scenarios import Plan, Round, Sample, Series, idle
from vmfork import Vmfork

from vmm import Vmm, Way, first_line

NAME = "size"
TITLE = "forks of an idle guest, with little RAM and with much"

FILL_MIB = 32


def play(vmfork: Vmfork, memory_mib: int, way: Way, plan: Plan, work: Path) -> Series:
    samples: list[Sample] = []
    with ExitStack() as stack:
        parent = vmfork.boot(memory_mib, way, stack)
        parent.probe.do("fill", FILL_MIB, 0)
        for number in range(1, plan.samples + 2):
            this = Round(plan, number, parent.probe, parent.has_disk, parent.prepare(1, stack))
            first_line("sync", "--file-system", work)
            idle(this)
            time.sleep(plan.tail_s)
            this.child.do("verify")
            samples.append(this.sample)
    return Series(samples[1:], samples[0])


def measure(vmfork: Vmfork, _: list[Vmm], plan: Plan, work: Path) -> dict[str, Series]:
    print(f"{NAME}: 4 times {plan.samples + 1} rounds", file=sys.stderr)
    return {
        f"{way.name.lower()}-{size}": play(vmfork, memory_mib, way, plan, work)
        for way in (Way.OWN, Way.BORROWED)
        for size, memory_mib in (("small", plan.small_mib), ("large", plan.large_mib))
    }
