"""Plays a scenario's rounds on each VMM in turn, and checks the children."""

import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from scenarios import SCENARIOS, Beside, Plan, Round, Scenario, Series
from vmfork import Unconnected, Unjailed, Vmfork

from vmm import BenchError, Probe, Vmm, Way, first_line


@dataclass
class Brood:
    """The children of one round."""

    probes: list[Probe]
    last_count: int
    verifies: bool
    stack: ExitStack

    def retire(self) -> None:
        """The counter says which instant a guest is from, and "verify" that all of it is."""
        for probe in self.probes:
            check_count(probe, self.last_count)
        if self.verifies:
            self.probes[-1].do("verify")
        self.stack.close()


def check_count(guest: Probe, last_count: int) -> None:
    count = guest.number("count") - 1
    if count != last_count:
        raise BenchError(f"{guest.name} has counted to {count}, not to {last_count}")


class Side:
    """One VMM's parent, and its live children.

    A child lives at least through the next round, so that the parent writes to storage that it
    shares. Only then is it checked, because reading all its RAM can make it take its own copy.
    """

    def __init__(self, vmm: Vmm, scenario: Scenario, plan: Plan, stack: ExitStack) -> None:
        self.series = Series()
        self._scenario = scenario
        self._plan = plan
        self._stack = stack
        self._keeps_all = scenario.way == Way.RESTORED
        self._broods: list[Brood] = []
        self._parent = vmm.boot(plan.memory_mib, scenario.way, stack)
        self._parent.probe.do("fill", plan.resident_mib, 0)

    def play(self, number: int, total: int, work: Path) -> None:
        scenario, parent = self._scenario, self._parent
        own = self._stack.enter_context(ExitStack())
        check_count(parent.probe, number - 1)
        request = parent.prepare(self._plan.fan_out if scenario.fans_out else 1, own)
        this = Round(self._plan, number, parent.probe, parent.has_disk, request)
        first_line("sync", "--file-system", work)
        scenario.play(this)
        if number == 1 and scenario.way != Way.OWN:
            self.series.warm_up = this.sample
        else:
            self.series.samples.append(this.sample)

        if self._broods and not self._keeps_all:
            self._broods.pop().retire()
        # It takes seconds, and the last child's RAM is made of what every earlier fork saved.
        verifies = scenario.way == Way.OWN or number == total
        last_count = 1 if scenario.way == Way.RESTORED else number
        self._broods.append(Brood(this.children, last_count, verifies, own))

    def finish(self, total: int) -> None:
        for brood in self._broods:
            brood.retire()
        check_count(self._parent.probe, total)
        self._parent.probe.do("verify")


def choose_sides(
    scenario: Scenario, vmfork: Vmfork, peers: list[Vmm], work: Path, stack: ExitStack
) -> list[Vmm]:
    if scenario.beside == Beside.UNCONNECTED:
        return [vmfork, Unconnected(vmfork)]
    if scenario.beside == Beside.UNJAILED:
        return [vmfork, Unjailed(work, stack)]
    return [vmfork, *peers] if scenario.beside == Beside.PEER else [vmfork]


def measure(
    name: str, vmfork: Vmfork, peers: list[Vmm], plan: Plan, work: Path
) -> dict[str, Series]:
    scenario = SCENARIOS[name]
    total = scenario.samples(plan) + (scenario.way != Way.OWN)

    with ExitStack() as stack:
        vmms = choose_sides(scenario, vmfork, peers, work, stack)
        names = " and ".join(vmm.name for vmm in vmms)
        print(f"{name}: {total} rounds with {names}", file=sys.stderr)
        sides = {vmm.name: Side(vmm, scenario, plan, stack) for vmm in vmms}
        order = list(sides.values())
        for number in range(1, total + 1):
            for side in order:
                side.play(number, total, work)
            # Whoever goes first pays for the first writes to the lab's sparse disk.
            order.reverse()
        for side in order:
            side.finish(total)
    return {vmm: side.series for vmm, side in sides.items()}
