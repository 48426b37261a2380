"""The host's memory that a Linux child takes: how far the host's free memory falls."""

import re
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from firecracker import Firecracker
from linux import MEMORY_MIB, FirecrackerLinux, VmforkLinux, build_root
from scenarios import Plan, Sample, Series
from vmfork import Networked, Vmfork

from vmm import Vmm, first_line

NAME = "memory"
PAGE_KIB = 4


def title(plan: Plan) -> str:
    return f"for each of {plan.linux_children} Linux children of {MEMORY_MIB} MiB, after one exec"


def used_kib(work: Path) -> dict[str, int]:
    """No page is in two parts. "other" is mostly what KVM takes from the page allocator."""
    first_line("sync", "--file-system", work)
    # The kernel's counters lag until its CPUs hand in their shares.
    Path("/proc/sys/vm/stat_refresh").read_text()
    # MemFree leaves out the free pages on each CPU's own lists.
    listed = re.findall(r"^ +count: +(\d+)", Path("/proc/zoneinfo").read_text(), re.M)
    rows = re.findall(r"^(\w+): +(\d+)", Path("/proc/meminfo").read_text(), re.M)
    info = {name: int(kib) for name, kib in rows}

    total = info["MemTotal"] - info["MemFree"] - sum(map(int, listed)) * PAGE_KIB
    parts = {
        "anonymous": info["AnonPages"],
        "page_cache": info["Cached"] + info["Buffers"],
        "page_tables": info["PageTables"],
        "kvm_page_tables": info["SecPageTables"],
        "slab": info["Slab"],
        "vmalloc_and_stacks": info["VmallocUsed"],
        "per_cpu": info["Percpu"],
    }
    return {"total": total, **parts, "other": total - sum(parts.values())}


def cost_of_each(parent: VmforkLinux | FirecrackerLinux, count: int, work: Path) -> Sample:
    before = used_kib(work)
    parent.add_children(count)
    after = used_kib(work)
    return Sample({f"{part}_mib": (after[part] - before[part]) / 1024 / count for part in after})


def measure(vmfork: Vmfork, peers: list[Vmm], plan: Plan, work: Path) -> dict[str, Series]:
    root = build_root()
    boots: dict[str, Callable[[ExitStack], VmforkLinux | FirecrackerLinux]] = {
        vmfork.name: partial(VmforkLinux, vmfork, root),
    }
    for peer in peers:
        if isinstance(peer, Firecracker):
            boots[peer.name] = partial(FirecrackerLinux, peer, root)
    # Last, because the kernel frees namespaces late.
    boots[Networked.name] = partial(VmforkLinux, vmfork, root, networked=True)

    results = {}
    for name, boot in boots.items():
        print(f"{NAME}: {plan.linux_children} children with {name}", file=sys.stderr)
        with ExitStack() as stack:
            parent = boot(stack)
            # The first child pays for what all of them share, such as a snapshot's page cache.
            warm_up = cost_of_each(parent, 1, work)
            results[name] = Series([cost_of_each(parent, plan.linux_children, work)], warm_up)
    return results
