"""Forks with default flags: until the child answers, and until each guest has done its next step.

A step is some scattered writes. The second figure, the branch, takes in whatever a fork puts off.
"""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from rounds import check_count
from scenarios import BLOCKS_PER_MIB, Plan, Sample, Series, fewer
from vmfork import Unconnected, Unprepared, Vmfork

from vmm import Probe, Request, Stopwatch, Vmm, Way, await_idle_host, first_line, touch_free_memory


def rest(plan: Plan, seconds: float) -> None:
    time.sleep(seconds)
    touch_free_memory(plan.working_set_mib)


def step(guests: list[Probe], mib: int, seed: int) -> None:
    for index, guest in enumerate(guests):
        guest.send("write", mib * BLOCKS_PER_MIB, seed << 16 | index)
    for guest in guests:
        guest.await_ok()


def branch(parent: Probe, request: Request, mib: int, seed: int) -> tuple[Sample, list[Probe]]:
    watch = Stopwatch()
    children = request()
    for probe in children.probes:
        probe.await_ok()
    answer_ms = watch.lap("answer")
    step([parent, *children.probes], mib, seed)
    figures = {"first_output_ms": answer_ms, "branch_ms": answer_ms + watch.lap("step")}
    return Sample(figures, children.phases | {"step": watch.laps["step"]}), children.probes


def watch_stall(parent: Probe, request: Request, plan: Plan) -> tuple[Sample, list[Probe]]:
    """The parent spins on the TSC, which takes a core, so nothing else is timed."""
    parent.do("watch")
    children = request().probes
    for probe in children:
        probe.await_ok()
        probe.number("stall")  # It was born spinning.
    time.sleep(plan.tail_s)
    return Sample({"guest_stall_ms": parent.number("stall") / 1000}), children


@dataclass(frozen=True)
class Scenario:
    title: str
    step_mib: int = 1
    # Each parent's RAM, in quarters of the plan's. They take turns.
    quarters: tuple[int, ...] = (4,)
    samples: Callable[[Plan], int] = lambda plan: plan.samples
    rest_s: Callable[[Plan], float] = lambda plan: plan.tail_s
    way: Way = Way.DEFAULT
    fans_out: bool = False
    # Otherwise the peers start their processes ahead, and vmfork does as it likes or is prewarmed.
    makes_nothing_ahead: bool = False
    # vmfork also runs with no spares.
    weighs_spares: bool = False
    watches_stall: bool = False


SCENARIOS = {
    "branch-1": Scenario("default forks, 1 MiB steps", weighs_spares=True),
    "branch-16": Scenario("default forks, 16 MiB steps", 16),
    "branch-turns": Scenario(
        "default forks of three parents in turn, 1 MiB steps",
        quarters=(1, 2, 3),
        samples=lambda plan: 3 * fewer(plan),
    ),
    "branch-rested": Scenario(
        "default forks of a parent that has become own again, 1 MiB steps",
        samples=fewer,
        rest_s=lambda plan: 1.6 * plan.own_after_s,
    ),
    "branch-first": Scenario(
        "the first fork of a freshly filled guest", samples=fewer, way=Way.FIRST
    ),
    "stall-first": Scenario(
        "as branch-first; the parent times its own stall",
        samples=fewer,
        way=Way.FIRST,
        watches_stall=True,
    ),
    "stall-1": Scenario("as branch-1; the parent times its own stall", watches_stall=True),
    "fan-out-cold": Scenario(
        "a default fan-out with nothing made ahead",
        quarters=(2,),
        samples=fewer,
        fans_out=True,
        makes_nothing_ahead=True,
    ),
    "fan-out-prewarmed": Scenario(
        "a default fan-out after prewarm", quarters=(2,), samples=fewer, fans_out=True
    ),
}


class Family:
    """A half-filled parent. Its last children live on through the next round."""

    def __init__(self, vmm: Vmm, memory_mib: int, way: Way, stack: ExitStack) -> None:
        self._parent = vmm.boot(memory_mib, way, stack)
        self._parent.probe.do("fill", memory_mib // 2, 0)
        self._stack = stack
        self._last = ExitStack()
        self._rounds = 0

    def play(self, scenario: Scenario, plan: Plan, is_last: bool) -> Sample:
        parent, own = self._parent, self._stack.enter_context(ExitStack())
        check_count(parent.probe, self._rounds)
        self._rounds += 1
        prepare = parent.prepare_little if scenario.makes_nothing_ahead else parent.prepare
        request = prepare(plan.fan_out // 2 if scenario.fans_out else 1, own)
        if scenario.fans_out:
            await_idle_host(plan.settle_s)
        rest(plan, scenario.rest_s(plan))
        if scenario.watches_stall:
            sample, children = watch_stall(parent.probe, request, plan)
            step([parent.probe], scenario.step_mib, self._rounds)
        else:
            sample, children = branch(parent.probe, request, scenario.step_mib, self._rounds)

        for child in children:
            check_count(child, self._rounds)
        for guest in {children[0], children[-1], parent.probe} if is_last else ():
            guest.do("verify")
        self._last.close()
        self._last = own
        return sample


def play_first(vmm: Vmm, scenario: Scenario, plan: Plan, work: Path) -> Sample:
    first_line("sync", "--file-system", work)
    with ExitStack() as stack:
        return Family(vmm, plan.memory_mib, scenario.way, stack).play(scenario, plan, True)


def play_rounds(vmm: Vmm, scenario: Scenario, plan: Plan) -> Series:
    """Each parent's first fork is a warm-up, because the peer's first snapshot has all its RAM."""
    sizes = [max(plan.memory_mib * quarters // 4, 32) for quarters in scenario.quarters]
    total = len(sizes) + scenario.samples(plan)
    with ExitStack() as stack:
        families = [Family(vmm, size, scenario.way, stack) for size in sizes]
        samples = [
            families[number % len(sizes)].play(scenario, plan, number >= total - len(sizes))
            for number in range(total)
        ]
    return Series(samples[len(sizes) :], samples[0])


def measure(
    name: str, vmfork: Vmfork, peers: list[Vmm], plan: Plan, work: Path
) -> dict[str, Series]:
    """One side at a time, or the peer's copying between its rounds would be a rest for vmfork."""
    scenario, results = SCENARIOS[name], {}
    with ExitStack() as stack:
        sides: dict[str, Vmm] = {vmm.name: vmm for vmm in (vmfork, *peers)}
        if scenario.weighs_spares:
            sides[Unprepared.name] = Unprepared(work, stack)
        if scenario.makes_nothing_ahead:
            sides[vmfork.name] = unprepared = Unprepared(work, stack)
            sides[Unconnected.name] = Unconnected(unprepared)

        for side, vmm in sides.items():
            print(f"{name}: {scenario.samples(plan)} rounds with {side}", file=sys.stderr)
            first_line("sync", "--file-system", work)
            await_idle_host(plan.settle_s)
            if scenario.way == Way.FIRST:
                rounds = range(scenario.samples(plan))
                results[side] = Series([play_first(vmm, scenario, plan, work) for _ in rounds])
            else:
                results[side] = play_rounds(vmm, scenario, plan)
    return results
