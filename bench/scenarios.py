"""The scenarios: what the guest does around each fork, and what is timed."""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from vmm import BenchError, Child, Probe, Stopwatch, Vmm, first_line

BLOCKS_PER_MIB = 64
LOAD_MIB_PER_S = 16
IDLE_BLOCKS = 4
ROUND_MIB = 16


@dataclass(frozen=True)
class Plan:
    memory_mib: int
    resident_mib: int
    samples: int
    rounds: int
    # From the settled store to the request.
    lead_s: float
    # How long the guest goes on watching after the child's answer, for the faults that follow.
    tail_s: float


FULL = Plan(memory_mib=2048, resident_mib=1024, samples=10, rounds=50, lead_s=1, tail_s=0.25)
QUICK = Plan(memory_mib=64, resident_mib=32, samples=2, rounds=3, lead_s=0.1, tail_s=0.05)


@dataclass
class Sample:
    figures: dict[str, float] = field(default_factory=dict)
    phases: dict[str, float] = field(default_factory=dict)


# By scenario, then by VMM.
Results = dict[str, dict[str, list[Sample]]]


@dataclass
class Round:
    """One fork of a parent. A scenario calls fork() once, and leaves both guests idle."""

    plan: Plan
    seed: int
    parent: Probe
    request: Callable[[], Child]
    sample: Sample = field(default_factory=Sample)
    child: Probe = field(init=False)

    def fork(self) -> None:
        watch = Stopwatch()
        child = self.request()
        child.probe.do("ping")
        self.sample.figures["first_output_ms"] = watch.lap("fork")
        self.sample.figures["pause_ms"] = child.pause_ms
        self.sample.phases = child.phases
        self.child = child.probe

    def start_load(self) -> None:
        before = self.parent.number("written")
        watch = Stopwatch()
        self.parent.do("load", LOAD_MIB_PER_S, self.seed)
        time.sleep(self.plan.lead_s)
        mib = (self.parent.number("written") - before) / BLOCKS_PER_MIB
        self.sample.figures["load_mib_per_s"] = mib / watch.lap("load") * 1000


def busy(this: Round) -> None:
    this.start_load()
    this.fork()
    this.child.do("load", 0, 0)
    this.parent.do("load", 0, 0)


def watched(this: Round) -> None:
    this.start_load()
    this.parent.do("watch")
    this.fork()
    # The child was born spinning.
    this.child.number("stall")
    this.child.do("load", 0, 0)
    time.sleep(this.plan.tail_s)
    this.sample.figures["guest_stall_ms"] = this.parent.number("stall") / 1000
    this.parent.do("load", 0, 0)


def idle(this: Round) -> None:
    this.parent.do("write", IDLE_BLOCKS, this.seed)
    time.sleep(this.plan.lead_s)
    this.fork()


def ageing(this: Round) -> None:
    figures = this.sample.figures
    time.sleep(this.plan.lead_s)
    watch = Stopwatch()
    this.parent.do("write", ROUND_MIB * BLOCKS_PER_MIB, this.seed)
    figures["write_ms"] = watch.lap("write")
    this.fork()
    figures["round_ms"] = figures["write_ms"] + figures["first_output_ms"]


@dataclass(frozen=True)
class Scenario:
    title: str
    play: Callable[[Round], None]
    count: Callable[[Plan], int] = lambda plan: plan.samples
    has_peer: bool = True


SCENARIOS = {
    "busy": Scenario(f"the guest writes {LOAD_MIB_PER_S} MiB/s, scattered", busy),
    "watched": Scenario("as busy, and the guest spins to time its own stall", watched),
    "idle": Scenario("the guest is nearly idle", idle),
    "ageing": Scenario(
        f"rounds of writing {ROUND_MIB} MiB and forking", ageing, lambda plan: plan.rounds, False
    ),
}


def check_memory(guest: Probe, last_count: int) -> None:
    """The counter says which instant the guest is from, and "verify" that all of it is."""
    count = guest.number("count") - 1
    if count != last_count:
        raise BenchError(f"{guest.name} has counted to {count}, not to {last_count}")
    guest.do("verify")


def retire(child: Probe, last_count: int, stack: ExitStack) -> None:
    check_memory(child, last_count)
    stack.close()


def measure(vmm: Vmm, name: str, plan: Plan, kernel: str, work: Path) -> list[Sample]:
    """Plays a scenario on a fresh parent.

    Each child lives through the next round, so that the parent writes to storage that it shares.
    Only then is it checked, because reading all its RAM can make a child take its own copy.
    """
    scenario = SCENARIOS[name]
    total = scenario.count(plan)
    print(f"{name}: {total} forks with {vmm.name}", file=sys.stderr)
    samples = []
    with ExitStack() as stack:
        parent = vmm.boot(kernel, plan.memory_mib, stack)
        parent.probe.do("fill", plan.resident_mib, 0)
        children: list[tuple[Probe, int, ExitStack]] = []
        for _ in range(total):
            own = stack.enter_context(ExitStack())
            count = parent.probe.number("count")
            this = Round(plan, count, parent.probe, parent.prepare(own))
            first_line("sync", "--file-system", work)
            scenario.play(this)
            samples.append(this.sample)
            if children:
                retire(*children.pop())
            children.append((this.child, count, own))
        retire(*children.pop())
        check_memory(parent.probe, total)
    return samples
