"""Whether a call costs more among many watched VMs than among a few. There is no peer."""

import json
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from scenarios import Plan, Sample, Series
from vmfork import Vmfork

from vmm import Vmm

NAME = "fleet"
TITLE = "pausing and resuming one of many VMs that have idle timeouts and health checks"

MEMORY_MIB = 32
FEW = 10
HOUR_MS = 3_600_000


def add_health_check(record: Path) -> None:
    """vm.run refuses one to a guest with no agent. This one has passed, and is not due again."""
    vm = json.loads(record.read_text())
    vm["spec"] |= {"health_command": ["true"], "health_interval_ms": HOUR_MS}
    record.write_text(json.dumps(vm | {"health": "healthy"}))


def daemon_cpu_ns(pid: int) -> int:
    """That clock id is what clock_getcpuclockid(3) returns."""
    return time.clock_gettime_ns(~pid << 3 | 2)


def time_calls(vmfork: Vmfork, vms: list[str], plan: Plan) -> Series:
    pid, samples = vmfork.call("version")["pid"], []
    pairs = plan.crowd // FEW
    for number in range(plan.samples):
        began, cpu_began = time.monotonic_ns(), daemon_cpu_ns(pid)
        for index in range(number * pairs, (number + 1) * pairs):
            vmfork.call("vm.pause", vm=vms[index % len(vms)])
            vmfork.call("vm.resume", vm=vms[index % len(vms)])
        spent = {"call_us": time.monotonic_ns() - began, "cpu_us": daemon_cpu_ns(pid) - cpu_began}
        samples.append(Sample({name: ns / (2 * pairs) / 1000 for name, ns in spent.items()}))
    return Series(samples)


def measure(vmfork: Vmfork, _: list[Vmm], plan: Plan, __: Path) -> dict[str, Series]:
    print(f"{NAME}: {plan.crowd} VMs", file=sys.stderr)
    results = {}
    with ExitStack() as stack:
        parent, probe = vmfork.start_probe(MEMORY_MIB, stack, idle_timeout_ms=HOUR_MS)
        probe.do("ping")
        with vmfork.stopped():
            add_health_check(vmfork.store / "vms" / parent / "vm.json")

        vms = [parent]
        for side, count in ("few", FEW), ("many", plan.crowd):
            children = vmfork.call("vm.fork", vm=parent, count=count - len(vms))["children"]
            vmfork.remove_later(children, stack)
            vms += children
            # New clones sync their records after a second.
            time.sleep(2 * plan.lead_s)
            results[side] = time_calls(vmfork, vms, plan)
    return results
