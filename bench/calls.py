"""What a call that does nothing costs: against a bare socket, and beside a large snapshot."""

import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from scenarios import Plan, Sample, Series
from vmfork import Vmfork

from vmm import Vmm, built, first_line

NAME = "call"
TITLE = "`version` through libvmfork, idle and while another client's snapshot is written"

CALLS = 500


def time_calls(vmfork: Vmfork) -> tuple[float, float]:
    line = first_line("env", f"VMFORK_STORE={vmfork.store}", built("bench-call"), str(CALLS))
    call_us, bare_us = map(float, line.split())
    return call_us, bare_us


def measure(vmfork: Vmfork, _: list[Vmm], plan: Plan, __: Path) -> dict[str, Series]:
    print(f"{NAME}: {plan.samples} rounds", file=sys.stderr)
    samples = []
    with ExitStack() as stack:
        vm, probe = vmfork.start_probe(plan.memory_mib, stack)
        for number in range(plan.samples):
            idle_us, bare_us = time_calls(vmfork)
            probe.do("fill", plan.resident_mib, number + 1)

            with vmfork.meanwhile("vm.snapshot", vm=vm, name="large") as is_done:
                runs = [time_calls(vmfork)[0]]
                while not is_done():
                    runs.append(time_calls(vmfork)[0])
            vmfork.call("snapshot.remove", name="large")
            # The last run may have outlasted the snapshot.
            busy_us = median(runs[:-1] or runs)
            samples.append(Sample({"bare_us": bare_us, "idle_us": idle_us, "busy_us": busy_us}))
    return {vmfork.name: Series(samples)}
