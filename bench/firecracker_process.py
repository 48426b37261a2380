"""One Firecracker process, and its API."""

import resource
import socket
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from http_client import HttpClient

from vmm import DEADLINE_S, BenchError, Probe, spawn

# Its jailer's default. It grows its descriptor table to the limit, which could take megabytes.
MAX_FILES = 2048
OPTIONS = "--api-sock", "api", "--no-seccomp", "--level", "Off"


class Process(HttpClient):
    """It runs in a directory of its own, which is where a snapshot's relative paths lead."""

    def __init__(
        self, program: str, role: str, work: Path, stack: ExitStack, wrapper: Sequence[str]
    ) -> None:
        self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=work)))
        command, pipe = [*wrapper, program, *OPTIONS], subprocess.PIPE
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (MAX_FILES, limits[1]))
        process = spawn(stack, command, stdin=pipe, stdout=pipe, cwd=self.directory)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        self._process = process
        self.pid = process.pid
        assert process.stdin and process.stdout
        self.probe = Probe(f"Firecracker's {role}", process.stdout.fileno(), process.stdin.fileno())
        super().__init__("Firecracker", stack.enter_context(socket.socket(socket.AF_UNIX)))

    def connect(self) -> None:
        """Firecracker gives no sign that it has begun to listen."""
        deadline = time.monotonic() + DEADLINE_S
        while self._connection.connect_ex(str(self.directory / "api")):
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise BenchError("the peer did not open its API socket: is it Firecracker?")
            time.sleep(0.0005)

    def save(self, kind: str, state: str, memory: object) -> None:
        paths = {"snapshot_path": state, "mem_file_path": str(memory)}
        self.call("PUT", "/snapshot/create", snapshot_type=kind, **paths)

    def send_load(self, state: str, memory: object) -> None:
        backend = {"backend_type": "File", "backend_path": str(memory)}
        self.send("PUT", "/snapshot/load", snapshot_path=state, mem_backend=backend, resume_vm=True)
