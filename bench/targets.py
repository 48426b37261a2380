"""The targets, and how a run is held against them."""

from dataclasses import dataclass
from fractions import Fraction
from statistics import median

import calls
import crowd
import footprint
import hibernation
import image_size
import sandboxes
import tcp
from scenarios import WRITTEN_MIB, Results
from vmfork import Networked, Unjailed

AGEING_WINDOW = 5


@dataclass(frozen=True)
class Target:
    """The most that vmfork's median may be: of the peer's, or in ageing of its early rounds'."""

    title: str
    scenario: str
    figure: str
    # None for a figure that is only reported.
    limit: Fraction | None
    # A fixed baseline, in the figure's unit, in place of the peer's.
    fixed: float | None = None
    # Or another of vmfork's own figures.
    against: str | None = None
    # Or these two sides of the scenario.
    sides: tuple[str, str] | None = None


HALF = Fraction(1, 2)
TARGETS = [
    Target("pause, as the VMM reports it", "busy", "pause_ms", Fraction(1, 25)),
    Target("pause, as the guest observes it", "watched", "guest_stall_ms", Fraction(1, 25)),
    Target("first output, busy guest", "busy", "first_output_ms", Fraction(1, 3)),
    Target("first output, idle guest", "idle", "first_output_ms", Fraction(1, 20)),
    Target("ageing of write and fork", "ageing", "round_ms", Fraction(3, 2)),
    Target("ageing of the fork alone", "ageing", "first_output_ms", Fraction(3, 2)),
    *(
        Target(f"borrowed: pause, {mib} MiB written", f"written-{mib}", "pause_ms", Fraction(1))
        for mib in WRITTEN_MIB
    ),
    *(
        Target(f"borrowed: first output, {mib} MiB", f"written-{mib}", "first_output_ms", HALF)
        for mib in WRITTEN_MIB
    ),
    Target("snapshot to first output", "restore", "first_output_ms", HALF),
    Target("fan-out, to the last output", "fan-out", "first_output_ms", HALF),
    Target("MiB for each Linux child", footprint.NAME, "total_mib", Fraction(1)),
    Target("MiB for each Linux child", footprint.NAME, "total_mib", Fraction(1), fixed=5),
    Target("parent's slowdown, writing", "writing", "slowdown", None),
    Target("parent's slowdown, reading", "reading", "slowdown", None),
    Target("hibernating an idle guest", hibernation.NAME, "hibernate_ms", Fraction(1, 20)),
    Target("wake to first output, cold", hibernation.NAME, "first_output_ms", HALF),
    # A network that is a tenth of the whole.
    Target("first output with a network", "networked", "first_output_ms", Fraction(10, 9)),
    Target("fan-out with networks", "networked-fan-out", "first_output_ms", None),
    Target("first output in the jail", "jail", "first_output_ms", Fraction(11, 10)),
    Target("fan-out in the jail", "jail-fan-out", "first_output_ms", Fraction(11, 10)),
    Target("the last fork of a crowd", crowd.NAME, "first_output_ms", Fraction(3, 2)),
    Target("TCP round trip", tcp.NAME, "round_trip_ms", Fraction(1)),
    Target("TCP to the guest, ms a MiB", tcp.NAME, "upload_ms_per_mib", Fraction(1)),
    Target("TCP from the guest, ms a MiB", tcp.NAME, "download_ms_per_mib", Fraction(1)),
    Target("start of a large cached image", image_size.NAME, "first_output_ms", Fraction(11, 10)),
    Target(
        "a call that does nothing, in us", calls.NAME, "idle_us", Fraction(3), against="bare_us"
    ),
    Target("the same, beside a snapshot", calls.NAME, "busy_us", Fraction(2), against="idle_us"),
    *(
        Target(f"{title}{how}", name, "interactive_ms", limit, sides=sides)
        for name, title in ((sandboxes.SEQUENCE, "a sandbox"), (sandboxes.BURST, "many at once"))
        for how, limit, sides in (
            (", with no pool", HALF, None),
            (", from a pool", Fraction(2), (sandboxes.POOLED, sandboxes.BARE)),
        )
    ),
]


@dataclass(frozen=True)
class Verdict:
    target: Target
    value: float
    baseline: float
    comparison: str

    @property
    def ratio(self) -> float:
        return self.value / self.baseline

    @property
    def met(self) -> bool | None:
        return None if self.target.limit is None else self.ratio <= self.target.limit


def judge(results: Results, peer: str | None) -> list[Verdict]:
    """Leaves out the targets that this run has no figures for."""
    verdicts = []
    for target in TARGETS:
        values = {
            vmm: [sample.figures[target.figure] for sample in series.samples]
            for vmm, series in results.get(target.scenario, {}).items()
        }
        if values and target.scenario == "ageing":
            verdicts.append(judge_ageing(target, values["vmfork"]))
        elif values and target.scenario in (image_size.NAME, crowd.NAME):
            small, large = map(median, values.values())
            verdicts.append(Verdict(target, large, small, f"against {next(iter(values))}"))
        elif values and target.sides:
            ours, other = (median(values[side]) for side in target.sides)
            verdicts.append(Verdict(target, ours, other, f"against {target.sides[1]}"))
        elif values and target.against:
            samples = results[target.scenario]["vmfork"].samples
            ours, other = (
                median(values["vmfork"]),
                median(s.figures[target.against] for s in samples),
            )
            verdicts.append(Verdict(target, ours, other, f"against {target.against}"))
        elif values and target.fixed:
            verdicts.append(Verdict(target, median(values["vmfork"]), target.fixed, "fixed"))
        elif Networked.name in values and target.scenario != footprint.NAME:
            ours, without = median(values[Networked.name]), median(values["vmfork"])
            verdicts.append(Verdict(target, ours, without, "against no network"))
        elif Unjailed.name in values:
            ours, without = median(values["vmfork"]), median(values[Unjailed.name])
            verdicts.append(Verdict(target, ours, without, "against no jail"))
        elif peer in values:
            ours, theirs = median(values["vmfork"]), median(values[peer])
            verdicts.append(Verdict(target, ours, theirs, f"against {peer}"))
    return verdicts


def judge_ageing(target: Target, rounds: list[float]) -> Verdict:
    """Round 1 is left out: it alone writes to storage that no child shares."""
    last = len(rounds)
    window = min(AGEING_WINDOW, (last - 1) // 2)
    comparison = (
        f"rounds {last - window + 1}-{last} against 2-{window + 1}; "
        f"round {last} alone {rounds[-1]:.1f}, round 2 alone {rounds[1]:.1f}"
    )
    return Verdict(target, median(rounds[-window:]), median(rounds[1 : window + 1]), comparison)
