"""The targets, and how a run is held against them."""

from dataclasses import dataclass
from fractions import Fraction
from statistics import median

from scenarios import Results

AGEING_WINDOW = 5


@dataclass(frozen=True)
class Target:
    """The most that vmfork's median may be: of the peer's, or in ageing of its early rounds'."""

    title: str
    scenario: str
    figure: str
    limit: Fraction


TARGETS = [
    Target("pause, as the VMM reports it", "busy", "pause_ms", Fraction(1, 25)),
    Target("pause, as the guest observes it", "watched", "guest_stall_ms", Fraction(1, 25)),
    Target("first output, busy guest", "busy", "first_output_ms", Fraction(1, 3)),
    Target("first output, idle guest", "idle", "first_output_ms", Fraction(1, 20)),
    Target("ageing of write and fork", "ageing", "round_ms", Fraction(3, 2)),
    Target("ageing of the fork alone", "ageing", "first_output_ms", Fraction(3, 2)),
]


@dataclass(frozen=True)
class Verdict:
    target: Target
    value_ms: float
    baseline_ms: float
    comparison: str

    @property
    def ratio(self) -> float:
        return self.value_ms / self.baseline_ms

    @property
    def met(self) -> bool:
        return self.ratio <= self.target.limit


def judge(results: Results, peer: str | None) -> list[Verdict]:
    """Leaves out the targets that this run has no figures for."""
    verdicts = []
    for target in TARGETS:
        series = {
            vmm: [sample.figures[target.figure] for sample in samples]
            for vmm, samples in results.get(target.scenario, {}).items()
        }
        if series and target.scenario == "ageing":
            verdicts.append(judge_ageing(target, series["vmfork"]))
        elif series and peer:
            ours, theirs = median(series["vmfork"]), median(series[peer])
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
