"""Runs each scenario in a lab that suits it, and joins the labs' reports."""

import json
import os
import re
import subprocess
from pathlib import Path

from catalogue import NEED_LINUX
from linux import build_root
from report import Report

from vmm import IS_ARM, BenchError

BENCH = Path(__file__).resolve().parent


def choose_host(scenario: str) -> str:
    needs_hardware = scenario in NEED_LINUX
    has_hardware = IS_ARM or re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text())
    is_native = os.path.exists("/dev/kvm") and (has_hardware or not needs_hardware)
    return "--native" if is_native else "--emulated"


def run_in_lab(host: str, options: list[str]) -> Report:
    command = [str(BENCH.parent / "tools/lab"), host, "--", str(BENCH / "run"), "--json", *options]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as lab:
        try:
            output, _ = lab.communicate()
        finally:
            lab.terminate()
    if lab.returncode:
        raise BenchError(f"the lab exited with status {lab.returncode}")
    return Report.from_json(json.loads(output))


def run(scenarios: list[str], options: list[str]) -> Report:
    if NEED_LINUX.intersection(scenarios):
        # A lab cannot build them.
        for image in "busybox", "debian", "python":
            os.environ[f"VMFORK_IMAGE_{image.upper()}"] = str(build_root(image).parent)

    selections: dict[str, list[str]] = {"--native": [], "--emulated": []}
    for name in scenarios:
        selections[choose_host(name)].append(f"--only={name}")
    report, *others = (
        run_in_lab(host, options + selection) for host, selection in selections.items() if selection
    )
    for other in others:
        report.add(other)
    return report
