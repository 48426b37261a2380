"""Forks with Firecracker: pause, snapshot, resume, and restore in waiting processes."""

import errno
import os
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from firecracker_process import Process

from vmm import (
    Children,
    MemoryFile,
    Parent,
    Request,
    Stopwatch,
    Way,
    built,
    first_line,
)

# It speeds up a guest that boots, and neither a snapshot nor a restore.
HUGE_PAGES = {"huge_pages": "Transparent"}


class Firecracker:
    name = "firecracker"

    def __init__(self, program: str, work: Path) -> None:
        self.version = first_line(program, "--version").removeprefix("Firecracker v")
        self._program = program
        self._work = work

    def spawn(self, role: str, stack: ExitStack, wrapper: Sequence[str] = ()) -> Process:
        return Process(self._program, role, self._work, stack, wrapper)

    def start(self, role: str, stack: ExitStack, wrapper: Sequence[str] = ()) -> Process:
        process = self.spawn(role, stack, wrapper)
        process.connect()
        process.call("GET", "/")
        return process

    def start_probe(self, memory_mib: int, stack: ExitStack, **machine: object) -> Process:
        vm = self.start("parent", stack)
        vm.call("PUT", "/boot-source", kernel_image_path=built("vmfork-probe"))
        vm.call("PUT", "/machine-config", vcpu_count=1, mem_size_mib=memory_mib, **machine)
        vm.call("PUT", "/actions", action_type="InstanceStart")
        return vm

    def boot(self, memory_mib: int, way: Way, stack: ExitStack) -> Parent:
        takes_diffs = way in (Way.DEFAULT, Way.BORROWED, Way.LIVE)
        huge_pages = HUGE_PAGES if way == Way.FIRST else {}
        vm = self.start_probe(memory_mib, stack, track_dirty_pages=takes_diffs, **huge_pages)
        return ProbeParent(self, vm, way, stack)


def copy_data(source: int, target: int) -> None:
    """Leaves the source's holes out."""
    os.ftruncate(target, os.fstat(source).st_size)
    end = 0
    try:
        while True:
            start = os.lseek(source, end, os.SEEK_DATA)
            end = os.lseek(source, start, os.SEEK_HOLE)
            os.lseek(target, start, os.SEEK_SET)
            while start < end:
                start += os.sendfile(target, source, start, end - start)
    except OSError as error:
        if error.errno != errno.ENXIO:
            raise


class ProbeParent:
    """Each snapshot has a memory file of its own, because earlier children map theirs."""

    has_disk = False

    def __init__(self, firecracker: Firecracker, vm: Process, way: Way, stack: ExitStack) -> None:
        self.probe = vm.probe
        self._firecracker = firecracker
        self._vm = vm
        self._way = way
        self._stack = stack
        self._state = MemoryFile(stack)
        self._memory: MemoryFile | None = None

    def prepare(self, count: int, stack: ExitStack) -> Request:
        children = [self._firecracker.start("child", stack) for _ in range(count)]
        if self._way == Way.RESTORED:
            return partial(self._restore, children, self._only_snapshot())
        return partial(self._fork, children, self._next_file(children[0].directory, stack))

    def prepare_little(self, count: int, stack: ExitStack) -> Request:
        memory = self._next_file(self._vm.directory, stack)

        def request() -> Children:
            children = [self._firecracker.spawn("child", stack) for _ in range(count)]
            for child in children:
                child.connect()
            return self._fork(children, memory)

        return request

    def _next_file(self, directory: Path, stack: ExitStack) -> str:
        """A diff is written over a copy of the last snapshot, which is made here, off the clock."""
        if self._way == Way.OWN:
            return str(directory / "memory")
        previous, self._memory = self._memory, MemoryFile(stack)
        if previous:
            copy_data(previous.fd, self._memory.fd)
        return self._memory.path

    def _only_snapshot(self) -> str:
        if not self._memory:
            self._memory = MemoryFile(self._stack)
            self._vm.call("PATCH", "/vm", state="Paused")
            self._vm.save("Full", self._state.path, self._memory.path)
            self._vm.call("PATCH", "/vm", state="Resumed")
        return self._memory.path

    def _fork(self, children: list[Process], memory: str) -> Children:
        watch = Stopwatch()
        self._vm.call("PATCH", "/vm", state="Paused")
        watch.lap("pause")
        kind = "Full" if self._way in (Way.OWN, Way.FIRST) else "Diff"
        self._vm.save(kind, self._state.path, memory)
        pause_ms = watch.lap("snapshot")
        self._vm.send("PATCH", "/vm", state="Resumed")
        restored = self._restore(children, memory)
        self._vm.await_reply()
        return Children(restored.probes, pause_ms, watch.laps | restored.phases)

    def _restore(self, children: list[Process], memory: str) -> Children:
        watch = Stopwatch()
        for child in children:
            child.send_load(self._state.path, memory)
            child.probe.send("ping")
        for child in children:
            child.await_reply()
        watch.lap("restore")
        return Children([child.probe for child in children], None, watch.laps)
