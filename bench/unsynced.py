"""Whether a default fork waits for what the guest has just written to its disk. No peer."""

import sys
from contextlib import ExitStack
from pathlib import Path

from branch import branch, rest
from scenarios import Plan, Series
from vmfork import ProbeParent, Vmfork

from vmm import FILL_OFFSET, Stopwatch, Vmm, Way, first_line

NAME = "unsynced"
TITLE = "default forks, right after the guest has written to its disk and with no such writes"


def measure(vmfork: Vmfork, _: list[Vmm], plan: Plan, work: Path) -> dict[str, Series]:
    """The clean side has never written to its disk, which therefore also has fewer extents."""
    print(f"{NAME}: twice {plan.samples + 1} rounds", file=sys.stderr)
    results = {}
    for side, mib in ("clean", 0), ("written", plan.working_set_mib):
        samples = []
        with ExitStack() as stack:
            parent = ProbeParent(vmfork, plan.memory_mib, Way.DEFAULT, "nat", stack, has_disk=True)
            parent.probe.do("fill", plan.resident_mib, 0)
            for number in range(plan.samples + 1):
                first_line("sync", "--file-system", work)
                rest(plan, plan.tail_s)
                watch = Stopwatch()
                for offset in range(0, mib << 20, 1 << 20):
                    parent.probe.do("disk-write", offset, 1 << 20, FILL_OFFSET + offset)
                watch.lap("write")
                samples.append(branch(parent.probe, parent.prepare(1, stack), 1, number)[0])
                samples[-1].figures["write_ms"] = watch.laps["write"]
        results[side] = Series(samples[1:], samples[0])
    return results
