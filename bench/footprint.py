"""What Linux children cost the host: how far its free memory falls, and their CPU when idle."""

import os
import re
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from linux import MEMORY_MIB, Linux, build_root
from linux_peers import prepare
from scenarios import Plan, Sample, Series
from vmfork import Vmfork

from vmm import Vmm, first_line

NAME = "memory"
TITLE = f"for each Linux child of {MEMORY_MIB} MiB that has run a command; and all of them idle"

PAGE_KIB = 4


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


def await_steady(plan: Plan, work: Path) -> dict[str, int]:
    """The kernel frees namespaces late."""
    time.sleep(plan.idle_s / 4)
    return used_kib(work)


def cpu_ns() -> dict[Path, int]:
    """Of every thread in the lab but this program's."""
    times = {}
    for path in Path("/proc").glob("[0-9]*/task/*/schedstat"):
        with suppress(FileNotFoundError, ProcessLookupError):
            if path.parts[2] != str(os.getpid()):
                times[path] = int(path.read_text().split()[0])
    return times


def play(parent: Linux, plan: Plan, work: Path) -> Sample:
    parent.boot()
    # The first child pays for what all of them share, such as a snapshot's page cache.
    parent.add_children(1)
    before = await_steady(plan, work)
    parent.add_children(plan.linux_children)
    after = await_steady(plan, work)
    each = 1024 * plan.linux_children
    figures = {f"{part}_mib": (after[part] - before[part]) / each for part in after}

    # Time for the guests to finish what follows a start, such as writing back their journals.
    time.sleep(2 * plan.idle_s)
    began, first = time.perf_counter(), cpu_ns()
    time.sleep(plan.idle_s)
    elapsed_s, last = time.perf_counter() - began, cpu_ns()
    used_ms = sum(ns - first.get(thread, 0) for thread, ns in last.items()) / 1e6
    return Sample(figures | {"idle_ms_per_s": used_ms / elapsed_s})


def measure(vmfork: Vmfork, peers: list[Vmm], plan: Plan, work: Path) -> dict[str, Series]:
    results = {}
    for vmm in vmfork, *peers:
        print(f"{NAME}: {plan.linux_children} children with {vmm.name}", file=sys.stderr)
        with ExitStack() as stack:
            parent = prepare(vmm, build_root(), stack, lends=True)
            results[vmm.name] = Series([play(parent, plan, work)])
    return results
