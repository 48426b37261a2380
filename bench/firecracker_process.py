"""One Firecracker process, and its API."""

import json
import re
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from vmm import DEADLINE_S, BenchError, Probe, spawn

# Its jailer's default. It grows its descriptor table to the limit, which could take megabytes.
LIMIT_FILES = "prlimit", "--nofile=2048"
CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.I)


class Process:
    """It runs in a directory of its own, which is where a snapshot's relative paths lead.

    HTTP is spoken directly: http.client would add more time to a call than the call takes.
    """

    def __init__(self, program: str, role: str, work: Path, stack: ExitStack) -> None:
        self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=work)))
        command = [*LIMIT_FILES, program, "--api-sock", "api", "--no-seccomp", "--level", "Off"]
        pipe = subprocess.PIPE
        process = spawn(stack, command, stdin=pipe, stdout=pipe, cwd=self.directory)
        assert process.stdin and process.stdout
        self.probe = Probe(f"Firecracker's {role}", process.stdout.fileno(), process.stdin.fileno())
        self._received = b""
        self._request = ""

        # Firecracker gives no sign that it has begun to listen.
        self._api = stack.enter_context(socket.socket(socket.AF_UNIX))
        deadline = time.monotonic() + DEADLINE_S
        while self._api.connect_ex(str(self.directory / "api")):
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchError(f"{program} did not open its API socket: is it Firecracker?")
            time.sleep(0.002)
        self._api.settimeout(DEADLINE_S)
        self.call("GET", "/")

    def call(self, method: str, path: str, **body: object) -> None:
        self.send(method, path, **body)
        self.await_reply()

    def send(self, method: str, path: str, **body: object) -> None:
        self._request = f"{method} {path}"
        text = json.dumps(body) if body else ""
        message = f"{self._request} HTTP/1.1\r\nContent-Length: {len(text)}\r\n\r\n{text}"
        self._api.sendall(message.encode())

    def await_reply(self) -> None:
        while b"\r\n\r\n" not in self._received:
            self._receive()
        head, self._received = self._received.split(b"\r\n\r\n", 1)
        length = int(match[1]) if (match := CONTENT_LENGTH.search(head)) else 0
        while len(self._received) < length:
            self._receive()
        body, self._received = self._received[:length], self._received[length:]
        if not head.startswith(b"HTTP/1.1 2"):
            raise BenchError(f"Firecracker refused {self._request}: {body.decode()}")

    def save(self, kind: str, state: str, memory: object) -> None:
        paths = {"snapshot_path": state, "mem_file_path": str(memory)}
        self.call("PUT", "/snapshot/create", snapshot_type=kind, **paths)

    def send_load(self, state: str, memory: Path) -> None:
        backend = {"backend_type": "File", "backend_path": str(memory)}
        self.send("PUT", "/snapshot/load", snapshot_path=state, mem_backend=backend, resume_vm=True)

    def _receive(self) -> None:
        try:
            data = self._api.recv(4096)
        except OSError as error:
            raise BenchError(f"Firecracker did not answer {self._request}: {error}") from error
        if not data:
            raise BenchError(f"Firecracker exited before it answered {self._request}")
        self._received += data
