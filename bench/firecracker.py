"""Forks with Firecracker: pause, full snapshot, resume, and restore in a waiting process."""

import http.client
import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from vmm import DEADLINE_S, BenchError, Child, Parent, Probe, Stopwatch, first_line, spawn


class Process:
    """One Firecracker, with its API connected and a directory of its own."""

    def __init__(self, program: str, role: str, work: Path, stack: ExitStack) -> None:
        self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=work)))
        address = str(self.directory / "api")
        command = [program, "--api-sock", address, "--no-seccomp", "--level", "Off"]
        process = spawn(stack, command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert process.stdin and process.stdout
        self.probe = Probe(f"Firecracker's {role}", process.stdout.fileno(), process.stdin.fileno())

        # Firecracker gives no sign that it has begun to listen.
        connection = stack.enter_context(socket.socket(socket.AF_UNIX))
        deadline = time.monotonic() + DEADLINE_S
        while connection.connect_ex(address):
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchError(f"{program} did not open its API socket: is it Firecracker?")
            time.sleep(0.002)
        connection.settimeout(DEADLINE_S)
        self._api = http.client.HTTPConnection("localhost")
        self._api.sock = connection
        self._api.auto_open = 0
        self.call("GET", "/")

    def call(self, method: str, path: str, **body: object) -> None:
        try:
            self._api.request(method, path, json.dumps(body) if body else None)
            response = self._api.getresponse()
            text = response.read().decode(errors="replace")
        except (OSError, http.client.HTTPException) as error:
            raise BenchError(f"Firecracker did not answer {method} {path}: {error!r}") from error
        if response.status >= 300:
            raise BenchError(f"Firecracker refused {method} {path}: {text}")


class Firecracker:
    name = "firecracker"

    def __init__(self, program: str, work: Path) -> None:
        self.version = first_line(program, "--version").removeprefix("Firecracker v")
        self._program = program
        self._work = work

    def boot(self, kernel: str, memory_mib: int, stack: ExitStack) -> Parent:
        vm = Process(self._program, "parent", self._work, stack)
        vm.call("PUT", "/boot-source", kernel_image_path=kernel)
        vm.call("PUT", "/machine-config", vcpu_count=1, mem_size_mib=memory_mib)
        vm.call("PUT", "/actions", action_type="InstanceStart")
        return Parent(vm.probe, partial(self._prepare, vm))

    def _prepare(self, parent: Process, stack: ExitStack) -> Callable[[], Child]:
        return partial(fork, parent, Process(self._program, "child", self._work, stack))


def fork(parent: Process, child: Process) -> Child:
    state, memory = str(child.directory / "state"), str(child.directory / "memory")
    watch = Stopwatch()
    parent.call("PATCH", "/vm", state="Paused")
    watch.lap("pause")
    parent.call(
        "PUT", "/snapshot/create", snapshot_type="Full", snapshot_path=state, mem_file_path=memory
    )
    pause_ms = watch.lap("snapshot")
    parent.call("PATCH", "/vm", state="Resumed")
    watch.lap("resume")
    backend = {"backend_type": "File", "backend_path": memory}
    child.call("PUT", "/snapshot/load", snapshot_path=state, mem_backend=backend, resume_vm=True)
    watch.lap("restore")
    return Child(child.probe, pause_ms, watch.laps)
