"""Verdicts as a table, which reads as text and as Markdown."""

from collections.abc import Container
from fractions import Fraction

from targets import Verdict

PEER_TITLES = {"firecracker": "Firecracker", "qemu": "QEMU"}


def format_number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def format_ratio(ratio: float | Fraction) -> str:
    if isinstance(ratio, Fraction):
        return str(ratio) if ratio.numerator == 1 else f"{float(ratio):.3g}"
    if ratio >= 0.5:
        return format_number(ratio)
    inverse = 1 / ratio
    return f"1/{inverse:.0f}" if inverse >= 10 else f"1/{inverse:.2g}"


def format_row(verdict: Verdict, peers: list[str], is_emulated: bool) -> list[str]:
    target = verdict.target
    ours = format_number(verdict.value)
    if target.against and verdict.baseline is not None:
        ours += f" against {format_number(verdict.baseline)}"
    limit = format_ratio(target.limit) if target.limit else ""
    shows_ratio = target.limit or target.unit != "MiB"
    return [
        target.title,
        "emulated" if is_emulated else "real",
        target.unit,
        ours,
        *(format_number(verdict.peers[peer]) if peer in verdict.peers else "" for peer in peers),
        format_ratio(verdict.ratio) if verdict.ratio and shows_ratio else "",
        limit + (", **missed**" if verdict.met is False else ""),
    ]


def format_table(verdicts: list[Verdict], peers: list[str], emulated: Container[str]) -> list[str]:
    heading = [
        "",
        "Clock",
        "Unit",
        "vmfork",
        *map(PEER_TITLES.__getitem__, peers),
        "Ratio",
        "Target",
    ]
    rows = [format_row(row, peers, row.target.figure.scenario in emulated) for row in verdicts]
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    rule = ["-" * width for width in widths]
    return [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in (heading, rule, *rows)]
