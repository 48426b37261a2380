"""Forks with QEMU. RAM is a file, which a migration leaves out and a fork reflinks."""

import os
import socket
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from vmm import (
    IS_ARM,
    BenchError,
    Children,
    JsonLines,
    MemoryFile,
    Parent,
    Probe,
    Request,
    Stopwatch,
    Way,
    built,
    copy_file,
    first_line,
    spawn,
)

PROGRAM = f"qemu-system-{os.uname().machine}"
MACHINE = "virt,gic-version=3,its=off" if IS_ARM else "microvm,pit=off,rtc=off"
OPTIONS = f"""
    -nodefaults -no-user-config -display none -no-reboot -accel kvm -cpu host
    -machine {MACHINE},acpi=off -serial chardev:serial -mon qmp,mode=control
"""


def ram_options(memory_mib: int, file: Path | None, shared: bool) -> list[str]:
    """Without a `file`, RAM is anonymous."""
    options = ["-m", str(memory_mib)]
    if file:
        path, share = str(file).replace(",", ",,"), "on" if shared else "off"
        backend = f"memory-backend-file,id=ram,size={memory_mib}M,mem-path={path},share={share}"
        options += ["-object", backend, "-machine", "memory-backend=ram"]
    return options


class Process:
    """One QEMU, with its monitor connected."""

    def __init__(
        self, role: str, options: list[str], stack: ExitStack, wrapper: Sequence[str] = ()
    ) -> None:
        serial, their_serial = map(stack.enter_context, socket.socketpair())
        monitor, their_monitor = map(stack.enter_context, socket.socketpair())
        fds = {"serial": their_serial.fileno(), "qmp": their_monitor.fileno()}
        command = [*wrapper, PROGRAM, *OPTIONS.split(), *options]
        for name, fd in fds.items():
            command += ["-chardev", f"socket,id={name},fd={fd}"]
        self.pid = spawn(stack, command, stdin=subprocess.DEVNULL, pass_fds=[*fds.values()]).pid
        their_serial.close()
        their_monitor.close()

        self.probe = Probe(f"QEMU's {role}", serial.fileno(), serial.fileno())
        self._monitor = JsonLines("QEMU", monitor)
        self._migration = ""
        self.call("qmp_capabilities")
        wanted = [{"capability": name, "state": True} for name in ("events", "x-ignore-shared")]
        self.call("migrate-set-capabilities", {"capabilities": wanted})
        self.call("migrate-set-parameters", {"max-bandwidth": 1 << 40})

    def call(self, command: str, arguments: dict[str, Any] | None = None, *fds: int) -> Any:
        self._monitor.send({"execute": command, "arguments": arguments or {}}, *fds)
        while "return" not in (message := self._receive()):
            if "error" in message:
                raise BenchError(f"QEMU refused {command}: {message['error']['desc']}")
        return message["return"]

    def save(self, state: MemoryFile) -> None:
        """Leaves it stopped."""
        self.call("stop")
        self._begin("migrate", state, os.O_WRONLY | os.O_TRUNC)
        self._await_migration()

    def begin_load(self, state: MemoryFile) -> None:
        self._begin("migrate-incoming", state, os.O_RDONLY)

    def finish_load(self) -> None:
        self._await_migration()
        self.call("cont")

    def _begin(self, command: str, state: MemoryFile, flags: int) -> None:
        self._migration = ""
        with open(os.open(state.path, flags), "rb") as file:
            self.call("getfd", {"fdname": "file"}, file.fileno())
        self.call(command, {"uri": "fd:file"})

    def _await_migration(self) -> None:
        while self._migration not in ("completed", "failed"):
            self._receive()
        if self._migration == "failed":
            raise BenchError(f"QEMU's migration failed: {self.call('query-migrate')}")
        # The event comes a moment before QEMU accepts "cont", and no other follows.
        while self.call("query-status")["status"] == "finish-migrate":
            pass

    def _receive(self) -> Any:
        message = self._monitor.receive()
        if message.get("event") == "MIGRATION":
            self._migration = message["data"]["status"]
        return message


class Qemu:
    name = "qemu"

    def __init__(self, work: Path) -> None:
        self.version = first_line(PROGRAM, "--version").split()[3]
        self._work = work

    def make_directory(self, stack: ExitStack) -> Path:
        return Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self._work)))

    def start_probe(
        self,
        memory_mib: int,
        file: Path | None,
        stack: ExitStack,
        shared: bool = False,
        incoming: bool = False,
    ) -> Process:
        options = ["-kernel", built("vmfork-probe"), *ram_options(memory_mib, file, shared)]
        if incoming:
            return Process("child", [*options, "-incoming", "defer"], stack)
        return Process("parent", options, stack)

    def boot(self, memory_mib: int, way: Way, stack: ExitStack) -> Parent:
        return ProbeParent(self, memory_mib, way, stack)


class ProbeParent:
    """Children map their file, privately, before it is filled."""

    has_disk = False

    def __init__(self, qemu: Qemu, memory_mib: int, way: Way, stack: ExitStack) -> None:
        self._ram = qemu.make_directory(stack) / "memory"
        self._start = partial(qemu.start_probe, memory_mib)
        self._vm = self._start(self._ram, stack, shared=True)
        self.probe = self._vm.probe
        self._qemu = qemu
        self._way = way
        self._state = MemoryFile(stack)

    def prepare(self, count: int, stack: ExitStack) -> Request:
        if self._way != Way.RESTORED:
            copy = self._qemu.make_directory(stack) / "memory"
        elif not (copy := self._ram.with_name("saved")).exists():
            self._save(copy, Stopwatch())
        children = [self._start(copy, stack, incoming=True) for _ in range(count)]
        return partial(self._request, children, copy)

    def prepare_little(self, count: int, stack: ExitStack) -> Request:
        return lambda: self.prepare(count, stack)()

    def _save(self, copy: Path, watch: Stopwatch) -> None:
        self._vm.save(self._state)
        copy_file(self._ram, copy)
        watch.lap("snapshot")
        self._vm.call("cont")
        watch.lap("resume")

    def _request(self, children: list[Process], copy: Path) -> Children:
        watch = Stopwatch()
        if self._way != Way.RESTORED:
            self._save(copy, watch)
        for child in children:
            child.begin_load(self._state)
        for child in children:
            child.finish_load()
            child.probe.send("ping")
        watch.lap("restore")
        return Children([child.probe for child in children], watch.laps.get("snapshot"), watch.laps)
