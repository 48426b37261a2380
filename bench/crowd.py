"""Whether a fork slows down as VMs accumulate. There is no peer: the last are held to the first."""

import sys
import time
from contextlib import ExitStack
from pathlib import Path

from scenarios import Plan, Sample, Series
from vmfork import Vmfork

from vmm import Stopwatch, Vmm

NAME = "crowd"
TITLE = "borrowed forks of a small, idle guest, one at a time, whose children all stay"

MEMORY_MIB = 32
WINDOW = 10
# So that every fork finds the daemon's spare VMM ready.
GAP_S = 0.05


def measure(vmfork: Vmfork, _: list[Vmm], plan: Plan, __: Path) -> dict[str, Series]:
    print(f"{NAME}: {plan.crowd} forks", file=sys.stderr)
    samples = []
    with ExitStack() as stack:
        vm, parent = vmfork.start_probe(MEMORY_MIB, stack, network="none")
        parent.do("ping")
        for _number in range(plan.crowd):
            time.sleep(GAP_S)
            watch = Stopwatch()
            result = vmfork.call("vm.fork", vm=vm, ram="borrowed")
            [child] = vmfork.ping_children(result["children"], stack)
            child.await_ok()
            samples.append(Sample({"first_output_ms": watch.lap("fork")}, result["phases"]))

    # Around the tenth, and up to the last.
    early = WINDOW // 2
    return {"early": Series(samples[early : early + WINDOW]), "late": Series(samples[-WINDOW:])}
