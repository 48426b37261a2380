"""Forks with Firecracker: pause, snapshot, resume, and restore in waiting processes."""

import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from firecracker_process import Process

from vmm import (
    FILL_OFFSET,
    Children,
    MemoryFile,
    Parent,
    Request,
    Stopwatch,
    Way,
    built,
    copy_file,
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

    def start(self, role: str, stack: ExitStack, wrapper: Sequence[str] = ()) -> Process:
        return Process(self._program, role, self._work, stack, wrapper)

    def start_probe(self, memory_mib: int, stack: ExitStack, **machine: object) -> Process:
        vm = self.start("parent", stack)
        vm.call("PUT", "/boot-source", kernel_image_path=built("vmfork-probe"))
        vm.call("PUT", "/machine-config", vcpu_count=1, mem_size_mib=memory_mib, **machine)
        vm.call("PUT", "/actions", action_type="InstanceStart")
        return vm

    def boot(self, memory_mib: int, way: Way, stack: ExitStack) -> Parent:
        takes_diffs = way in (Way.BORROWED, Way.LIVE)
        vm = self.start_probe(memory_mib, stack, track_dirty_pages=takes_diffs)
        return ProbeParent(self, vm, way, stack)


def data_ranges(fd: int) -> Iterator[tuple[int, int]]:
    end = 0
    try:
        while True:
            start = os.lseek(fd, end, os.SEEK_DATA)
            end = os.lseek(fd, start, os.SEEK_HOLE)
            yield start, end
    except OSError as error:
        if error.errno != errno.ENXIO:
            raise


def write_over(diff: int, target: int) -> None:
    for start, end in data_ranges(diff):
        os.lseek(target, start, os.SEEK_SET)
        while start < end:
            start += os.sendfile(target, diff, start, end - start)


class ProbeParent:
    """Each snapshot has a memory file of its own, because earlier children map theirs."""

    has_disk = False

    def __init__(self, firecracker: Firecracker, vm: Process, way: Way, stack: ExitStack) -> None:
        self.probe = vm.probe
        self._firecracker = firecracker
        self._vm = vm
        self._way = way
        self._state = MemoryFile(stack)
        self._diff = MemoryFile(stack)
        self._memory: Path | None = None

    def prepare(self, count: int, stack: ExitStack) -> Request:
        children = [self._firecracker.start("child", stack) for _ in range(count)]
        if self._way == Way.RESTORED:
            return partial(self._restore, children, self._only_snapshot())

        previous, self._memory = self._memory, children[0].directory / "memory"
        if self._way == Way.OWN or not previous:
            return partial(self._fork, children, self._memory, None)

        os.ftruncate(self._diff.fd, 0)
        copy_file(previous, self._memory)
        copy = os.open(self._memory, os.O_RDWR)
        stack.callback(os.close, copy)
        # A reflink's page cache is cold. This is all that a child touches before it answers.
        os.pread(copy, FILL_OFFSET, 0)
        return partial(self._fork, children, self._memory, copy)

    def _only_snapshot(self) -> Path:
        if not self._memory:
            self._memory = self._vm.directory / "memory"
            self._vm.call("PATCH", "/vm", state="Paused")
            self._vm.save("Full", self._state.path, self._memory)
            self._vm.call("PATCH", "/vm", state="Resumed")
        return self._memory

    def _fork(self, children: list[Process], memory: Path, copy: int | None) -> Children:
        """With `copy`, which is `memory` opened and a snapshot behind, a diff is enough."""
        watch = Stopwatch()
        self._vm.call("PATCH", "/vm", state="Paused")
        watch.lap("pause")
        if copy is None:
            self._vm.save("Full", self._state.path, memory)
        else:
            self._vm.save("Diff", self._state.path, self._diff.path)
        pause_ms = watch.lap("snapshot")
        self._vm.send("PATCH", "/vm", state="Resumed")
        if copy is not None:
            write_over(self._diff.fd, copy)
            watch.lap("merge")
        restored = self._restore(children, memory)
        self._vm.await_reply()
        return Children(restored.probes, pause_ms, watch.laps | restored.phases)

    def _restore(self, children: list[Process], memory: Path) -> Children:
        watch = Stopwatch()
        for child in children:
            child.send_load(self._state.path, memory)
            child.probe.send("ping")
        for child in children:
            child.await_reply()
        watch.lap("restore")
        return Children([child.probe for child in children], None, watch.laps)
