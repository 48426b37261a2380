"""How fast a guest can rewrite its RAM for minutes on end, and what that writes to the store."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from firecracker import HUGE_PAGES, Firecracker
from qemu import Qemu
from scenarios import Plan, Sample, Series
from vmfork import Vmfork

from vmm import Probe, Vmm, first_line

NAME = "rewrite"
TITLE = "the guest rewrites its fill, over and over"
BORROWER = "vmfork-borrowed"

SECTOR_SIZE = 512


def written_mib(work: Path) -> float:
    """To the block device that holds the store."""
    first_line("sync", "--file-system", work)
    device = os.stat(first_line("findmnt", "-nvo", "SOURCE", "--target", work)).st_rdev
    counters = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat").read_text()
    return int(counters.split()[6]) * SECTOR_SIZE / 2**20


def start_vmfork(vmfork: Vmfork, ram: str, plan: Plan, stack: ExitStack) -> Probe:
    vm, probe = vmfork.start_probe(plan.memory_mib, stack)
    probe.do("fill", plan.resident_mib, 0)
    vmfork.call("vm.update", vm=vm, ram=ram)
    return probe


def start_peer(peer: Vmm, plan: Plan, stack: ExitStack) -> Probe:
    """Its RAM is anonymous, in huge pages."""
    if isinstance(peer, Firecracker):
        return peer.start_probe(plan.memory_mib, stack, **HUGE_PAGES).probe
    assert isinstance(peer, Qemu)
    return peer.start_probe(plan.memory_mib, None, stack).probe


def play(start: Callable[[Plan, ExitStack], Probe], plan: Plan, work: Path) -> Sample:
    with ExitStack() as stack:
        probe = start(plan, stack)
        probe.do("fill", plan.resident_mib, 0)
        before = written_mib(work)
        began, passes = time.perf_counter(), 0
        while (elapsed_s := time.perf_counter() - began) < plan.rewrite_s:
            passes += 1
            probe.do("fill", plan.resident_mib, passes)
        stored = written_mib(work) - before
        probe.do("verify")
    gib = passes * plan.resident_mib / 1024
    return Sample({"ms_per_gib": elapsed_s * 1000 / gib, "stored_mib": stored})


def measure(vmfork: Vmfork, peers: list[Vmm], plan: Plan, work: Path) -> dict[str, Series]:
    starts = {
        vmfork.name: partial(start_vmfork, vmfork, "own"),
        **{peer.name: partial(start_peer, peer) for peer in peers},
        BORROWER: partial(start_vmfork, vmfork, "borrowed"),
    }
    print(f"{NAME}: {plan.rewrite_s} s with each of {', '.join(starts)}", file=sys.stderr)
    return {name: Series([play(start, plan, work)]) for name, start in starts.items()}
