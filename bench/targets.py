"""The targets, and how a run is held against them. In every figure, less is better."""

import math
from dataclasses import dataclass
from fractions import Fraction
from statistics import median

import boot
import calls
import chain
import crowd
import fleet
import floor
import folders
import footprint
import hibernation
import image_size
import owning
import pods
import redis_fork
import rewrite
import sandboxes
import size
import throughput
import unsynced
from scenarios import WRITTEN_MIB, Results
from vmfork import Unconnected, Unjailed, Unprepared

from vmm import IS_ARM


@dataclass(frozen=True)
class Figure:
    scenario: str
    name: str
    side: str = "vmfork"
    # Which of its samples, as the bounds of a slice.
    rounds: tuple[int, int | None] = 0, None
    # Instead of their median.
    is_p95: bool = False

    def value(self, results: Results, side: str | None = None) -> float | None:
        series = results.get(self.scenario, {}).get(side or self.side)
        samples = series.samples[slice(*self.rounds)] if series else []
        if not (values := sorted(sample.figures[self.name] for sample in samples)):
            return None
        return values[math.ceil(len(values) * 0.95) - 1] if self.is_p95 else median(values)


@dataclass(frozen=True)
class Target:
    title: str
    figure: Figure
    # The most that it may be, of the first peer's. None for a figure that is only reported.
    limit: Fraction | None
    # What it is held to in place of that.
    against: Figure | None = None
    unit: str = "ms"


def beside(title: str, figure: Figure, limit: Fraction | None, side: str) -> Target:
    """Against another side of the same scenario."""
    return Target(title, figure, limit, Figure(figure.scenario, figure.name, side))


def output(scenario: str, side: str = "vmfork") -> Figure:
    return Figure(scenario, "first_output_ms", side)


def pause(mib: int) -> Figure:
    return Figure(f"written-{mib}", "pause_ms")


def io(title: str, name: str, unit: str = "ms") -> Target:
    return Target(title, Figure(throughput.NAME, name), ONE, unit=unit)


def in_folder(side: str, limit: Fraction | None) -> list[Target]:
    return [
        beside(f"{title}, against {side}", Figure(folders.NAME, name), limit, side)
        for title, name in (
            ("Folder: git status, uncached", "status_cold_ms"),
            ("Folder: git status again", "status_again_ms"),
            ("Folder: write", "write_ms"),
            ("Folder: read", "read_ms"),
        )
    ]


def ageing(title: str, name: str) -> Target:
    """Round 1 is left out: it alone writes to storage that no child shares."""
    late, early = (Figure("ageing", name, rounds=rounds) for rounds in ((-5, None), (1, 6)))
    return Target(title, late, Fraction(3, 2), early)


def interactive(name: str, title: str) -> list[Target]:
    direct, pooled = (Figure(name, "interactive_ms", side) for side in ("vmfork", sandboxes.POOLED))
    return [
        Target(f"{title}, with no pool", direct, HALF),
        beside(f"{title} from a pool, against a bare exec", pooled, TWO, sandboxes.BARE),
    ]


def branching(
    title: str, scenario: str, answer: Fraction | None, branch: Fraction | None
) -> list[Target]:
    return [
        Target(f"{title}: answer", output(scenario), answer),
        Target(f"{title}: branch", Figure(scenario, "branch_ms"), branch),
    ]


ONE, TWO, HALF, THIRD = Fraction(1), Fraction(2), Fraction(1, 2), Fraction(1, 3)
TENTH_MORE, NINE_TENTHS_AS_FAST = Fraction(11, 10), Fraction(10, 9)

THREE_QUARTERS = Fraction(3, 4)

# Forks with default flags.
FORKS = [
    *branching("First fork of a filled guest", "branch-first", Fraction(1, 20), Fraction(1, 10)),
    *branching("Fork, 1 MiB steps", "branch-1", HALF if IS_ARM else THIRD, THREE_QUARTERS),
    Target("The parent's stall in a first fork", Figure("stall-first", "guest_stall_ms"), None),
    Target("The parent's stall in a repeated fork", Figure("stall-1", "guest_stall_ms"), None),
    *branching("Fork, 16 MiB steps", "branch-16", HALF, THREE_QUARTERS),
    *branching("Three parents in turn", "branch-turns", HALF, THREE_QUARTERS),
    *branching("Fork of a VM that is own again", "branch-rested", None, None),
    *branching("50 children, nothing made ahead", "fan-out-cold", ONE, ONE),
    *branching("50 children, prewarmed", "fan-out-prewarmed", HALF, THREE_QUARTERS),
    Target("Redis under load: the child's first reply", output(redis_fork.NAME), HALF),
    Target("The parent's worst latency", Figure(redis_fork.NAME, "worst_latency_ms"), ONE),
    beside("A fork, against no spares", output("branch-1"), None, Unprepared.name),
    beside(
        "50 children with nothing made ahead, against no network",
        output("fan-out-cold"),
        None,
        Unconnected.name,
    ),
    beside(
        "256 MiB of unsynced disk writes, against none",
        output(unsynced.NAME, "written"),
        TWO,
        "clean",
    ),
    Target(
        "The 50th fork in a chain, against the 2nd",
        Figure(chain.NAME, "first_output_ms", rounds=(-5, None)),
        3 * HALF,
        Figure(chain.NAME, "first_output_ms", rounds=(1, 6)),
    ),
    Target(
        "A guest's time for a GiB of writes while it becomes own, against before",
        Figure(owning.NAME, "during_ms"),
        Fraction(5, 4),
        Figure(owning.NAME, "before_ms"),
    ),
    Target(
        "Its longest stall meanwhile, against Firecracker's diff snapshot",
        Figure(owning.NAME, "guest_stall_ms"),
        ONE,
        Figure("watched", "guest_stall_ms", "firecracker"),
    ),
]

# The rest of the product.
MAIN = [
    Target("Own fork's pause, as the guest sees it", Figure("watched", "guest_stall_ms"), ONE),
    *(Target(f"Borrowed fork's pause, {mib} MiB written", pause(mib), HALF) for mib in WRITTEN_MIB),
    Target("That pause at 256 MiB, against 1 MiB", pause(256), Fraction(3), pause(1)),
    Target("Borrowed fork to first output", output("written-1"), Fraction(1, 4)),
    Target("100 children to the last output", output("fan-out"), THIRD),
    Target("Wake to first output, cold cache", output(hibernation.NAME), THIRD),
    *(
        beside(
            f"{ram.title()} fork of 16 GiB, against 1 GiB",
            output(size.NAME, f"{ram}-large"),
            TWO,
            f"{ram}-small",
        )
        for ram in ("own", "borrowed")
    ),
    Target("Cold boot to first exec", Figure(boot.NAME, "first_exec_ms"), Fraction(9, 10)),
    io("Disk write", "disk_write_ms_per_mib", "ms/MiB"),
    io("Disk read", "disk_read_ms_per_mib", "ms/MiB"),
    io("TCP to the guest", "tcp_in_ms_per_mib", "ms/MiB"),
    io("TCP from the guest", "tcp_out_ms_per_mib", "ms/MiB"),
    io("vsock to the guest", "vsock_in_ms_per_mib", "ms/MiB"),
    io("vsock from the guest", "vsock_out_ms_per_mib", "ms/MiB"),
    io("Exec round trip", "exec_ms"),
    *in_folder(folders.LIVE, Fraction(5, 4)),
    *(
        Target(f"{title}, {ram} RAM", Figure(rewrite.NAME, name, side), limit, unit=unit)
        for ram, side in (("own", "vmfork"), ("borrowed", rewrite.BORROWER))
        for title, name, limit, unit in (
            ("Rewriting 1 GiB", "ms_per_gib", NINE_TENTHS_AS_FAST, "ms/GiB"),
            ("What that writes to the store", "stored_mib", None, "MiB"),
        )
    ),
    Target("Memory for each VM", Figure(footprint.NAME, "total_mib"), ONE, unit="MiB"),
    Target("CPU of 30 idle guests", Figure(footprint.NAME, "idle_ms_per_s"), ONE, unit="ms/s"),
    Target(
        "Borrowed fork to first output, against the floor",
        output("written-1"),
        None,
        Figure(floor.NAME, "first_instruction_ms", floor.SIDE),
    ),
]

MORE = [
    *interactive(sandboxes.SEQUENCE, "A sandbox"),
    *interactive(sandboxes.BURST, "20 sandboxes"),
    Target("20 sandboxes, at p95", Figure(sandboxes.BURST, "interactive_ms", is_p95=True), HALF),
    beside("A pod from a snapshot, against runc", output(pods.NAME), HALF, pods.RUNC),
    Target(
        "A second push, against what was written",
        Figure(pods.NAME, "next_mib", pods.PUSH),
        TWO,
        Figure(pods.NAME, "written_mib", pods.PUSH),
        "MiB",
    ),
    Target("Own fork's pause, as the VMM reports it", Figure("busy", "pause_ms"), Fraction(1, 25)),
    Target("Own fork to first output, busy guest", output("busy"), THIRD),
    Target("Own fork to first output, idle guest", output("idle"), Fraction(1, 20)),
    ageing("Writing and forking, late rounds against early", "round_ms"),
    ageing("The fork alone, late rounds against early", "first_output_ms"),
    *(
        Target(f"Borrowed fork to first output, {mib} MiB written", output(f"written-{mib}"), HALF)
        for mib in WRITTEN_MIB[1:]
    ),
    Target("Snapshot to first output", output("restore"), HALF),
    *(
        Target(
            f"A parent's slowdown after a fork, {how}", Figure(how, "slowdown"), None, unit="times"
        )
        for how in ("writing", "reading")
    ),
    Target("Hibernating an idle guest", Figure(hibernation.NAME, "hibernate_ms"), Fraction(1, 20)),
    beside(
        "A sandbox through E2B's routes, against ours",
        Figure(sandboxes.SEQUENCE, "interactive_ms", sandboxes.E2B),
        Fraction(6, 5),
        "vmfork",
    ),
    io("TCP round trip", "round_trip_ms"),
    *in_folder(folders.NOT_LIVE, None),
    beside("A fork, against no network", output("networked"), Fraction(10, 9), Unconnected.name),
    beside("100 children, against no network", output("networked-fan-out"), None, Unconnected.name),
    beside("A fork, against no jail", output("jail"), TENTH_MORE, Unjailed.name),
    beside("100 children, against no jail", output("jail-fan-out"), TENTH_MORE, Unjailed.name),
    beside("The 1,000th fork, against the 10th", output(crowd.NAME, "late"), 3 * HALF, "early"),
    *(
        Target(
            title, Figure(fleet.NAME, name, "many"), 3 * HALF, Figure(fleet.NAME, name, "few"), "µs"
        )
        for title, name in (
            ("A call among 1,000 VMs, against 10", "call_us"),
            ("The daemon's CPU time for that call", "cpu_us"),
        )
    ),
    beside("A 2 GB image, against 50 MB", output(image_size.NAME, "large"), TENTH_MORE, "small"),
    *(
        Target(title, Figure(calls.NAME, name), limit, Figure(calls.NAME, against), "µs")
        for title, name, limit, against in (
            ("An empty call, against a bare round trip", "idle_us", Fraction(3), "bare_us"),
            ("That call beside a snapshot, against idle", "busy_us", TWO, "idle_us"),
        )
    ),
]


@dataclass(frozen=True)
class Verdict:
    target: Target
    value: float
    # By name. Empty for a target that is held against something else.
    peers: dict[str, float]
    baseline: float | None

    @property
    def ratio(self) -> float | None:
        return self.value / self.baseline if self.baseline else None

    @property
    def met(self) -> bool | None:
        if self.target.limit is None or self.baseline is None:
            return None
        return self.value <= self.target.limit * self.baseline


def judge(targets: list[Target], results: Results, peers: list[str]) -> list[Verdict]:
    """Leaves out the targets that this run has no figures for."""
    verdicts = []
    for target in targets:
        if (value := target.figure.value(results)) is None:
            continue
        if target.against:
            verdicts.append(Verdict(target, value, {}, target.against.value(results)))
            continue
        found = {peer: target.figure.value(results, peer) for peer in peers}
        theirs = {peer: value for peer, value in found.items() if value is not None}
        verdicts.append(Verdict(target, value, theirs, found[peers[0]] if peers else None))
    return verdicts
