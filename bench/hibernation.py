"""Hibernating an idle guest, and waking it from a cold page cache."""

import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from firecracker import Firecracker
from qemu import Qemu
from rounds import check_count
from scenarios import IDLE_BLOCKS, Plan, Sample, Series
from vmfork import Vmfork

from vmm import MemoryFile, Probe, Stopwatch, Vmm, drop_cache, first_line

NAME = "hibernate"
TITLE = "an idle guest is saved, and woken from a cold page cache"


class VmforkSleeper:
    def __init__(self, vmfork: Vmfork, plan: Plan, stack: ExitStack) -> None:
        self._vmfork = vmfork
        self._stack = stack
        self._vm, self.probe = vmfork.start_probe(plan.memory_mib, stack)

    def hibernate(self) -> None:
        self._vmfork.call("vm.hibernate", vm=self._vm)

    def prepare(self) -> None:
        """Hibernation has released its cache."""

    def wake(self) -> Probe:
        """Opening its console wakes it."""
        (self.probe,) = self._vmfork.ping([self._vm], self._stack)
        return self.probe


class FirecrackerSleeper:
    """Only the snapshot is timed, not the exit, and the next process starts ahead of the wake."""

    def __init__(self, firecracker: Firecracker, plan: Plan, stack: ExitStack) -> None:
        self._firecracker = firecracker
        self._state = MemoryFile(stack)
        self._current = stack.enter_context(ExitStack())
        self._vm = firecracker.start_probe(plan.memory_mib, self._current)
        self._memory = self._vm.directory / "saved"
        self.probe = self._vm.probe

    def hibernate(self) -> None:
        self._vm.call("PATCH", "/vm", state="Paused")
        self._vm.save("Full", self._state.path, self._vm.directory / "saved")

    def prepare(self) -> None:
        with self._current.pop_all():
            saved = self._vm.directory / "saved"
            self._vm = self._firecracker.start("child", self._current)
            self._memory = saved.rename(self._vm.directory / "memory")
        drop_cache(self._memory)

    def wake(self) -> Probe:
        self.probe = self._vm.probe
        self._vm.send_load(self._state.path, self._memory)
        self.probe.send("ping")
        self._vm.await_reply()
        return self.probe


class QemuSleeper:
    """Its RAM is a shared file, as vmfork's is. The next process starts ahead of the wake."""

    def __init__(self, qemu: Qemu, plan: Plan, stack: ExitStack) -> None:
        self._state = MemoryFile(stack)
        self._memory = qemu.make_directory(stack) / "memory"
        self._start = partial(qemu.start_probe, plan.memory_mib, self._memory, shared=True)
        self._current = stack.enter_context(ExitStack())
        self._vm = self._start(self._current)
        self.probe = self._vm.probe

    def hibernate(self) -> None:
        self._vm.save(self._state)
        first_line("sync", self._memory)

    def prepare(self) -> None:
        self._current.close()
        self._vm = self._start(self._current, incoming=True)
        drop_cache(self._memory)

    def wake(self) -> Probe:
        self.probe = self._vm.probe
        self._vm.begin_load(self._state)
        self._vm.finish_load()
        self.probe.send("ping")
        return self.probe


Sleeper = VmforkSleeper | FirecrackerSleeper | QemuSleeper


def play(sleeper: Sleeper, number: int, plan: Plan, work: Path) -> Sample:
    # This also makes all of the fill resident again.
    sleeper.probe.do("verify")
    check_count(sleeper.probe, number)
    first_line("sync", "--file-system", work)
    # A virtual disk's allowance may be spent, after the GiBs that have just been moved.
    time.sleep(3 * plan.lead_s)
    sleeper.probe.do("write", IDLE_BLOCKS, number)
    time.sleep(plan.lead_s)

    watch = Stopwatch()
    sleeper.hibernate()
    watch.lap("hibernate_ms")
    sleeper.prepare()
    first_line("sync", "--file-system", work)
    time.sleep(plan.tail_s)

    waking = Stopwatch()
    sleeper.wake().await_ok()
    waking.lap("first_output_ms")
    time.sleep(plan.lead_s)
    return Sample(watch.laps | waking.laps)


def measure(vmfork: Vmfork, peers: list[Vmm], plan: Plan, work: Path) -> dict[str, Series]:
    with ExitStack() as stack:
        sleepers: dict[str, Sleeper] = {vmfork.name: VmforkSleeper(vmfork, plan, stack)}
        for peer in peers:
            if isinstance(peer, Firecracker):
                sleepers[peer.name] = FirecrackerSleeper(peer, plan, stack)
            elif isinstance(peer, Qemu):
                sleepers[peer.name] = QemuSleeper(peer, plan, stack)
        print(f"{NAME}: {plan.samples + 1} rounds with {' and '.join(sleepers)}", file=sys.stderr)

        samples: dict[str, list[Sample]] = {name: [] for name in sleepers}
        for sleeper in sleepers.values():
            sleeper.probe.do("fill", plan.resident_mib, 0)
        for number in range(plan.samples + 1):
            for name, sleeper in sleepers.items():
                samples[name].append(play(sleeper, number, plan, work))
        for sleeper in sleepers.values():
            sleeper.probe.do("verify")
    return {name: Series(rest, first) for name, (first, *rest) in samples.items()}
