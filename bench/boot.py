"""A cold boot of Linux, up to the end of its first command."""

import os
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from linux import build_root
from linux_peers import prepare
from scenarios import Plan, Sample, Series
from vmfork import Vmfork

from vmm import Stopwatch, Vmm, copy_file

NAME = "boot"
TITLE = "Linux boots, and runs one command"


def play(vmm: Vmm, root: Path, plan: Plan) -> Sample:
    with ExitStack() as stack:
        guest = prepare(vmm, root, stack)
        os.sync()
        time.sleep(plan.tail_s)
        watch = Stopwatch()
        guest.boot()
        return Sample({"first_exec_ms": watch.lap("boot")})


def measure(vmfork: Vmfork, peers: list[Vmm], plan: Plan, work: Path) -> dict[str, Series]:
    vmms = [vmfork, *peers]
    samples: dict[str, list[Sample]] = {vmm.name: [] for vmm in vmms}
    print(f"{NAME}: {plan.samples + 1} rounds with {' and '.join(samples)}", file=sys.stderr)

    # On the store's file system, so that every side's disk is a reflink.
    root = work / "root.ext4"
    copy_file(build_root(), root)
    for _round in range(plan.samples + 1):
        for vmm in vmms:
            samples[vmm.name].append(play(vmm, root, plan))
    root.unlink()
    return {name: Series(rest, first) for name, (first, *rest) in samples.items()}
