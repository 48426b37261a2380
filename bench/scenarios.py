"""The scenarios: what the guest does around each fork, and what is timed."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial

from vmm import FILL_OFFSET, Probe, Request, Stopwatch, Way

BLOCKS_PER_MIB = 64
LOAD_MIB_PER_S = 16
# Of the load's blocks, every so many go to a disk too.
DISK_INTERVAL = 4
IDLE_BLOCKS = 4
ROUND_MIB = 16
WRITTEN_MIB = 1, 16, 256


@dataclass(frozen=True)
class Plan:
    memory_mib: int
    resident_mib: int
    small_mib: int
    large_mib: int
    samples: int
    rounds: int
    fan_out: int
    crowd: int
    linux_children: int
    sandboxes: int
    sandboxes_at_once: int
    transfer_mib: int
    folder_files: int
    small_image_mb: int
    large_image_mb: int
    pod_image: str
    # The longest wait for the host to be idle.
    settle_s: float
    # From the settled store to the request.
    lead_s: float
    # How long the guest goes on watching after the child's answer, for the faults that follow.
    tail_s: float
    # The daemon's --own-after. The full plan has its default.
    own_after_s: float
    rewrite_s: float
    idle_s: float

    @property
    def working_set_mib(self) -> int:
        """The most that a scenario writes between two forks."""
        return self.resident_mib // 4


FULL = Plan(
    memory_mib=2048,
    resident_mib=1024,
    small_mib=1024,
    large_mib=16384,
    samples=10,
    rounds=50,
    fan_out=100,
    crowd=1000,
    linux_children=30,
    sandboxes=100,
    sandboxes_at_once=20,
    transfer_mib=64,
    folder_files=5000,
    small_image_mb=50,
    large_image_mb=2000,
    pod_image="python",
    settle_s=20,
    lead_s=1,
    tail_s=0.25,
    own_after_s=10,
    rewrite_s=120,
    idle_s=20,
)
QUICK = Plan(
    memory_mib=64,
    resident_mib=32,
    small_mib=64,
    large_mib=1024,
    samples=1,
    rounds=3,
    fan_out=4,
    crowd=20,
    linux_children=2,
    sandboxes=2,
    sandboxes_at_once=2,
    transfer_mib=4,
    folder_files=25,
    small_image_mb=1,
    large_image_mb=10,
    pod_image="busybox",
    settle_s=0,
    lead_s=0.1,
    tail_s=0.05,
    own_after_s=0.5,
    rewrite_s=0.2,
    idle_s=0.5,
)


@dataclass
class Sample:
    figures: dict[str, float] = field(default_factory=dict)
    phases: dict[str, float] = field(default_factory=dict)


@dataclass
class Series:
    samples: list[Sample] = field(default_factory=list)
    warm_up: Sample | None = None


# By scenario, then by VMM.
Results = dict[str, dict[str, Series]]


@dataclass
class Round:
    """One request for children. A scenario calls fork() once, and leaves every guest idle."""

    plan: Plan
    # From 1. It also seeds the guest's writes.
    number: int
    parent: Probe
    has_disk: bool
    request: Request
    sample: Sample = field(default_factory=Sample)
    children: list[Probe] = field(init=False)

    @property
    def child(self) -> Probe:
        return self.children[-1]

    def fork(self) -> None:
        watch = Stopwatch()
        children = self.request()
        watch.lap("request")
        for probe in children.probes:
            probe.await_ok()
        answer_ms = watch.lap("answer")
        self.sample.figures["first_output_ms"] = sum(watch.laps.values())
        if children.pause_ms is not None:
            self.sample.figures["pause_ms"] = children.pause_ms
        self.sample.phases = children.phases | {"answer": answer_ms}
        self.children = children.probes

    def start_load(self) -> None:
        before = self.parent.number("written")
        watch = Stopwatch()
        self.parent.do("load", LOAD_MIB_PER_S, self.number, DISK_INTERVAL * self.has_disk)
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
    this.parent.do("write", IDLE_BLOCKS, this.number)
    time.sleep(this.plan.lead_s)
    this.fork()


def ageing(this: Round) -> None:
    figures = this.sample.figures
    time.sleep(this.plan.lead_s)
    watch = Stopwatch()
    this.parent.do("write", ROUND_MIB * BLOCKS_PER_MIB, this.number)
    figures["write_ms"] = watch.lap("write")
    this.fork()
    figures["round_ms"] = figures["write_ms"] + figures["first_output_ms"]


def written(mib: int, this: Round) -> None:
    # The probe draws blocks with repeats, so it takes more draws than blocks.
    share = min(mib, this.plan.working_set_mib) / this.plan.resident_mib
    draws = round(-math.log(1 - share) * this.plan.resident_mib * BLOCKS_PER_MIB)
    time.sleep(this.plan.tail_s)
    watch = Stopwatch()
    this.parent.do("write", draws, this.number)
    this.sample.figures["write_ms"] = watch.lap("write")
    this.fork()


def restore(this: Round) -> None:
    time.sleep(this.plan.tail_s)
    this.fork()
    if this.number == 1:
        # Reading the fill brings it into the page cache.
        this.child.do("verify")


def write_step(this: Round, step: int, mib: int) -> None:
    this.parent.do("write", mib * BLOCKS_PER_MIB, this.number << 32 | step)


def read_step(this: Round, step: int, mib: int) -> None:
    offset_mib = step * mib % this.plan.working_set_mib
    this.parent.number("hash", FILL_OFFSET + (offset_mib << 20), mib << 20)


def slowdown(work: Callable[[Round, int, int], None], this: Round) -> None:
    step_mib = min(ROUND_MIB, this.plan.working_set_mib)

    def mib_per_s() -> float:
        start, steps = time.perf_counter(), 0
        while (elapsed_s := time.perf_counter() - start) < this.plan.lead_s:
            work(this, steps, step_mib)
            steps += 1
        return steps * step_mib / elapsed_s

    # This takes every fault that the last fork left, so that the parent starts at full speed.
    this.parent.do("fill", this.plan.working_set_mib, this.number)
    before = mib_per_s()
    this.fork()
    after = mib_per_s()
    this.sample.figures.update(
        before_mib_per_s=before, after_mib_per_s=after, slowdown=before / after
    )


class Beside(Enum):
    """What takes turns with vmfork."""

    PEER = auto()
    NOTHING = auto()
    # vmfork again, without a network or without its jail.
    UNCONNECTED = auto()
    UNJAILED = auto()


@dataclass(frozen=True)
class Scenario:
    title: str
    play: Callable[[Round], None]
    way: Way
    samples: Callable[[Plan], int] = lambda plan: plan.samples
    beside: Beside = Beside.PEER
    fans_out: bool = False


def fewer(plan: Plan) -> int:
    """For the scenarios whose rounds take several seconds."""
    return min(plan.samples, max(2, plan.samples // 2))


SCENARIOS = {
    "busy": Scenario(f"the guest writes {LOAD_MIB_PER_S} MiB/s, scattered", busy, Way.OWN),
    "watched": Scenario(
        "as busy, with disk writes; the guest times its own stall", watched, Way.LIVE
    ),
    "idle": Scenario("the guest is nearly idle", idle, Way.OWN),
    "ageing": Scenario(
        f"rounds of writing {ROUND_MIB} MiB and forking",
        ageing,
        Way.OWN,
        lambda plan: plan.rounds,
        beside=Beside.NOTHING,
    ),
    **{
        f"written-{mib}": Scenario(
            f"borrowed RAM, {mib} MiB written since the last fork",
            partial(written, mib),
            Way.BORROWED,
        )
        for mib in WRITTEN_MIB
    },
    "restore": Scenario("borrowed RAM, from one snapshot", restore, Way.RESTORED),
    "fan-out": Scenario(
        "borrowed RAM, many children at once, after prewarm",
        partial(written, 1),
        Way.BORROWED,
        fewer,
        fans_out=True,
    ),
    "networked": Scenario(
        "as written-1, with and without a network",
        partial(written, 1),
        Way.BORROWED,
        lambda plan: 4 * plan.samples,
        beside=Beside.UNCONNECTED,
    ),
    "networked-fan-out": Scenario(
        "as fan-out, with and without networks",
        partial(written, 1),
        Way.BORROWED,
        fewer,
        fans_out=True,
        beside=Beside.UNCONNECTED,
    ),
    "jail": Scenario(
        "as written-1, with and without the jail",
        partial(written, 1),
        Way.BORROWED,
        lambda plan: 4 * plan.samples,
        beside=Beside.UNJAILED,
    ),
    "jail-fan-out": Scenario(
        "as fan-out, with and without the jail",
        partial(written, 1),
        Way.BORROWED,
        fans_out=True,
        beside=Beside.UNJAILED,
    ),
    "writing": Scenario(
        "borrowed RAM, the parent writes before and after the fork",
        partial(slowdown, write_step),
        Way.BORROWED,
        fewer,
    ),
    "reading": Scenario(
        "borrowed RAM, the parent reads before and after the fork",
        partial(slowdown, read_step),
        Way.BORROWED,
        fewer,
    ),
}
