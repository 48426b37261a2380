"""Whether default forks slow down along a chain, in which each child is the next parent."""

import sys
from contextlib import ExitStack
from pathlib import Path

from branch import branch, rest
from scenarios import Plan, Series
from vmfork import Vmfork

from vmm import Vmm, Way

NAME = "chain"
TITLE = "a chain of default forks, with 1 MiB steps"


def measure(vmfork: Vmfork, _: list[Vmm], plan: Plan, __: Path) -> dict[str, Series]:
    print(f"{NAME}: {plan.rounds} forks", file=sys.stderr)
    samples = []
    with ExitStack() as stack:
        parent = vmfork.boot(plan.memory_mib, Way.DEFAULT, stack)
        parent.probe.do("fill", plan.resident_mib, 0)
        for number in range(plan.rounds):
            rest(plan, plan.tail_s)
            sample, (child,) = branch(parent.probe, parent.prepare(1, stack), 1, number)
            samples.append(sample)
            parent.vm, parent.probe = parent.children[0], child
        parent.probe.do("verify")
    return {vmfork.name: Series(samples)}
