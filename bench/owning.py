"""What a guest notices while its RAM becomes own in the background. There is no peer."""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from scenarios import BLOCKS_PER_MIB, LOAD_MIB_PER_S, Plan, Sample, Series
from vmfork import ProbeParent, Vmfork

from vmm import DEADLINE_S, BenchError, Vmm, Way

NAME = "owning"
TITLE = "the parent of a default fork, while it and its child become own"


class Branch:
    def __init__(self, vmfork: Vmfork, plan: Plan, stack: ExitStack) -> None:
        self._vmfork = vmfork
        self._plan = plan
        self.begins_s = plan.own_after_s
        self.parent: ProbeParent = vmfork.boot(plan.memory_mib, Way.DEFAULT, stack)
        self.parent.probe.do("fill", plan.resident_mib, 0)
        self.parent.prepare(1, stack)().probes[0].await_ok()
        self._forked_at = time.monotonic()

    def has_passed(self, seconds: float) -> Callable[[], bool]:
        return lambda: time.monotonic() > self._forked_at + seconds

    def until_own(self, work: Callable[[Callable[[], bool]], int]) -> tuple[int, float]:
        """Works until a moment after the change. Returns the work done, and the seconds."""

        def is_own() -> bool:
            if self.has_passed(DEADLINE_S)():
                raise BenchError("a branch has not become own: has the store reflinks, and room?")
            vms = self.parent.vm, *self.parent.children
            return all(self._vmfork.call("vm.inspect", vm=vm)["ram"] == "own" for vm in vms)

        began = time.monotonic()
        done = work(is_own)
        done += work(self.has_passed(time.monotonic() - self._forked_at + self._plan.lead_s))
        return done, time.monotonic() - began

    def write(self, is_done: Callable[[], bool]) -> int:
        """As fast as it can, all over the fill. Returns the MiB."""
        steps = 0
        while not is_done():
            self.parent.probe.do("write", self._plan.working_set_mib * BLOCKS_PER_MIB, steps)
            steps += 1
        return steps * self._plan.working_set_mib


def sleep(is_done: Callable[[], bool]) -> int:
    while not is_done():
        time.sleep(0.05)
    return 0


def slowdown(branch: Branch) -> dict[str, float]:
    branch.write(branch.has_passed(branch.begins_s / 2))
    began = time.monotonic()
    before = branch.write(branch.has_passed(branch.begins_s - 0.1)) / (time.monotonic() - began)
    mib, seconds = branch.until_own(branch.write)
    return {
        "before_ms": 1024_000 / before,
        "during_ms": 1024_000 * seconds / mib,
        "busy_s": seconds,
    }


def stall(branch: Branch) -> dict[str, float]:
    """Under the load of the scenario `watched`, without its disk."""
    branch.parent.probe.do("load", LOAD_MIB_PER_S, 1)
    sleep(branch.has_passed(branch.begins_s - 0.1))
    branch.parent.probe.do("watch")
    _, seconds = branch.until_own(sleep)
    return {"guest_stall_ms": branch.parent.probe.number("stall") / 1000, "watched_s": seconds}


def measure(vmfork: Vmfork, _: list[Vmm], plan: Plan, __: Path) -> dict[str, Series]:
    samples = [Sample() for _ in range(max(1, plan.samples // 3))]
    print(f"{NAME}: twice {len(samples)} rounds", file=sys.stderr)
    for sample in samples:
        for play in slowdown, stall:
            with ExitStack() as stack:
                branch = Branch(vmfork, plan, stack)
                sample.figures |= play(branch)
                branch.parent.probe.do("verify")
    return {vmfork.name: Series(samples)}
