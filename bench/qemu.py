"""Forks with QEMU's microvm: stop, migrate to a file, continue, load in a waiting process."""

import socket
import subprocess
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, Any

from vmm import (
    BenchError,
    Children,
    JsonLines,
    Parent,
    Probe,
    Request,
    Stopwatch,
    Way,
    first_line,
    spawn,
)

PROGRAM = "qemu-system-x86_64"
OPTIONS = """
    -nodefaults -no-user-config -display none -no-reboot -accel kvm -cpu host
    -machine microvm,acpi=off,pit=off,rtc=off -serial chardev:serial -mon qmp,mode=control
"""


class Process:
    """One QEMU, with its monitor connected."""

    def __init__(self, role: str, options: list[str], stack: ExitStack) -> None:
        serial, their_serial = map(stack.enter_context, socket.socketpair())
        monitor, their_monitor = map(stack.enter_context, socket.socketpair())
        fds = {"serial": their_serial.fileno(), "qmp": their_monitor.fileno()}
        command = [PROGRAM, *OPTIONS.split(), *options]
        for name, fd in fds.items():
            command += ["-chardev", f"socket,id={name},fd={fd}"]
        spawn(stack, command, stdin=subprocess.DEVNULL, pass_fds=list(fds.values()))
        their_serial.close()
        their_monitor.close()

        self.probe = Probe(f"QEMU's {role}", serial.fileno(), serial.fileno())
        self._monitor = JsonLines("QEMU", monitor)
        self._migration = ""
        self.call("qmp_capabilities")
        events = {"capability": "events", "state": True}
        self.call("migrate-set-capabilities", {"capabilities": [events]})
        self.call("migrate-set-parameters", {"max-bandwidth": 1 << 40})

    def call(self, command: str, arguments: dict[str, Any] | None = None, *fds: int) -> Any:
        self._monitor.send({"execute": command, "arguments": arguments or {}}, *fds)
        while "return" not in (message := self._receive()):
            if "error" in message:
                raise BenchError(f"QEMU refused {command}: {message['error']['desc']}")
        return message["return"]

    def migrate(self, command: str, file: IO[bytes]) -> None:
        self._migration = ""
        self.call("getfd", {"fdname": "file"}, file.fileno())
        self.call(command, {"uri": "fd:file"})
        while self._migration not in ("completed", "failed"):
            self._receive()
        if self._migration == "failed":
            raise BenchError(f"QEMU's {command} failed: {self.call('query-migrate')}")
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
    shares_ram = False

    def __init__(self, work: Path) -> None:
        self.version = first_line(PROGRAM, "--version").removeprefix("QEMU emulator version ")
        self._work = work

    def boot(self, kernel: str, memory_mib: int, way: Way, stack: ExitStack) -> Parent:
        return ProbeParent(["-kernel", kernel, "-m", str(memory_mib)], way, self._work, stack)


class ProbeParent:
    """Every way is a whole migration. A child reads all of the file, which is then free."""

    def __init__(self, options: list[str], way: Way, work: Path, stack: ExitStack) -> None:
        self._vm = Process("parent", options, stack)
        self.probe = self._vm.probe
        self._options = [*options, "-incoming", "defer"]
        self._way = way
        self._file = stack.enter_context(tempfile.TemporaryFile(dir=work, buffering=0))  # noqa: SIM115

    def prepare(self, count: int, stack: ExitStack) -> Request:
        if self._way != Way.RESTORED:
            self._file.truncate(0)
            self._file.seek(0)
        elif not self._file.tell():
            self._save(Stopwatch())
        children = [Process("child", self._options, stack) for _ in range(count)]
        return partial(self._request, children)

    def _save(self, watch: Stopwatch) -> None:
        self._vm.call("stop")
        watch.lap("pause")
        self._vm.migrate("migrate", self._file)
        watch.lap("snapshot")
        self._vm.call("cont")
        watch.lap("resume")

    def _request(self, children: list[Process]) -> Children:
        watch = Stopwatch()
        if self._way != Way.RESTORED:
            self._save(watch)
        for child in children:
            self._file.seek(0)
            child.migrate("migrate-incoming", self._file)
            child.call("cont")
            child.probe.send("ping")
        watch.lap("restore")
        return Children([child.probe for child in children], watch.laps.get("snapshot"), watch.laps)
