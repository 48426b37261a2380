"""A run's results, as text or as JSON."""

import math
import os
import platform
import re
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median
from typing import Any

from catalogue import TITLES
from scenarios import FULL, Plan, Results, Sample, Series
from table import format_table
from targets import FORKS, MAIN, MORE, judge

from vmm import Vmm, first_line


@dataclass
class Machine:
    cpu: str
    cores: int
    memory_gib: float
    linux: str
    kvm: str
    filesystem: str
    versions: dict[str, str]


def describe_machine(store: Path, kvm: str, vmms: list[Vmm]) -> Machine:
    return Machine(
        cpu=re.findall(r"^Model name: *(.*)", subprocess.getoutput("LC_ALL=C lscpu"), re.M)[0],
        cores=len(os.sched_getaffinity(0)),
        memory_gib=round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30, 1),
        linux=platform.release(),
        kvm=kvm,
        filesystem=first_line("stat", "--file-system", "--format=%T", store),
        versions={vmm.name: vmm.version for vmm in vmms},
    )


def summarise(rows: list[dict[str, float]]) -> dict[str, dict[str, float]]:
    summary = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        values = sorted(row[name] for row in rows if name in row)
        ranks = {f"p{n}": values[math.ceil(len(values) * n / 100) - 1] for n in (90, 95, 99)}
        summary[name] = {"p50": median(values), **ranks, "max": values[-1]}
    return summary


def describe_series(series: Series) -> dict[str, Any]:
    return {
        "figures": summarise([sample.figures for sample in series.samples]),
        "phases": summarise([sample.phases for sample in series.samples]),
        **asdict(series),
    }


def parse_series(described: dict[str, Any]) -> Series:
    warm_up = described["warm_up"]
    return Series([Sample(**row) for row in described["samples"]], warm_up and Sample(**warm_up))


@dataclass
class Report:
    machine: Machine
    plan: Plan
    results: Results
    # Ratios are to the first.
    peers: list[str]
    # The scenarios that ran on an emulated host, and those that this host cannot run.
    emulated: list[str]
    left_out: list[str]

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Report":
        results = {
            name: {vmm: parse_series(series) for vmm, series in sides.items()}
            for name, sides in data["scenarios"].items()
        }
        machine, plan = Machine(**data["machine"]), Plan(**data["plan"])
        return cls(machine, plan, results, data["peers"], data["emulated"], data["left_out"])

    def add(self, other: "Report") -> None:
        self.results |= other.results
        self.emulated += other.emulated
        self.left_out += other.left_out

    def as_json(self) -> dict[str, Any]:
        return {
            "machine": asdict(self.machine),
            "plan": asdict(self.plan),
            "peer": self.peers[0] if self.peers else None,
            "peers": self.peers,
            "emulated": self.emulated,
            "left_out": self.left_out,
            "notes": self._notes(),
            "scenarios": {
                name: {vmm: describe_series(series) for vmm, series in sides.items()}
                for name, sides in self.results.items()
            },
            "targets": [
                {
                    "title": verdict.target.title,
                    "scenario": verdict.target.figure.scenario,
                    "figure": verdict.target.figure.name,
                    "limit": verdict.target.limit and float(verdict.target.limit),
                    "value": verdict.value,
                    "baseline": verdict.baseline,
                    "peers": verdict.peers,
                    "ratio": verdict.ratio,
                    "met": verdict.met,
                }
                for verdict in judge(FORKS + MAIN + MORE, self.results, self.peers)
            ],
        }

    def describe(self) -> list[str]:
        machine = self.machine
        return [
            f"{machine.cpu}, {machine.cores} cores, {machine.memory_gib} GiB; "
            f"Linux {machine.linux}, {machine.kvm} KVM; store on {machine.filesystem}.",
            ", ".join(f"{name} {version}" for name, version in machine.versions.items()) + ".",
        ]

    def as_text(self) -> str:
        plan = self.plan
        lines = [
            *self.describe(),
            f"Guest: {plan.memory_mib} MiB, {plan.resident_mib} MiB resident. "
            f"A fan-out has {plan.fan_out} children. Phases are in ms.",
            *self._notes(),
        ]
        for name, sides in self.results.items():
            lines += ["", f"{name}{self._label(name)}: {TITLES[name]}"]
            for vmm, series in sides.items():
                lines += format_series(vmm, series)
        for targets in MORE, MAIN, FORKS:
            if verdicts := judge(targets, self.results, self.peers):
                lines += ["", *format_table(verdicts, self.peers, self.emulated)]
        return "\n".join(lines)

    def _label(self, scenario: str) -> str:
        return " (emulated)" if scenario in self.emulated else ""

    def _notes(self) -> list[str]:
        notes = [f"{name} is left out: this lab's KVM cannot run Linux." for name in self.left_out]
        if self.emulated:
            notes.append("Where times are emulated, only ratios mean anything.")
        if self.plan.memory_mib != FULL.memory_mib:
            notes.append("This is a smoke run: the targets are meant for the full-size guest.")
        if self.peers == ["qemu"]:
            notes.append("The targets are meant for Firecracker as the peer: see --firecracker.")
        return notes


def format_series(vmm: str, series: Series) -> list[str]:
    described = describe_series(series)
    warm_up = described["warm_up"]
    heading = f"{vmm}, {len(series.samples)} samples"
    ranks = ["p50", "p95", "p99"] if len(series.samples) >= 100 else ["p50", "p90", "max"]
    columns = [*ranks, *(["warm-up"] if warm_up else [])]
    lines = [f"  {heading:33}" + "".join(f"{column:>9}" for column in columns)]
    for prefix, kind in ("", "figures"), ("phase ", "phases"):
        apart = warm_up[kind] if warm_up else {}
        for name in described[kind] | apart:
            cells = [described[kind].get(name, {}).get(rank) for rank in ranks]
            row = "".join(map(format_cell, [*cells, apart.get(name)]))
            lines.append(f"    {prefix + name:31}{row}".rstrip())
    return lines


def format_cell(value: float | None) -> str:
    return " " * 9 if value is None else f"{value:9.{2 if abs(value) < 10 else 1}f}"
