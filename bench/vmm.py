"""What the scenarios need from a VMM, and what the drivers of VMMs share.

Whatever is started is registered with an ExitStack, which ends it.
"""

import json
import mmap
import os
import select
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any, Protocol

IS_ARM = os.uname().machine == "aarch64"
# For any one step. Long, because an emulated host takes minutes over a GiB.
DEADLINE_S = 300
# Where the probe's fill starts. What is below is its own.
FILL_OFFSET = 16 << 20


class BenchError(Exception):
    pass


class Probe:
    """The probe guest's serial port. guest/probe/README.md lists the commands."""

    def __init__(self, name: str, from_guest: int, to_guest: int) -> None:
        self.name = name
        self._from_guest = from_guest
        self._to_guest = to_guest
        self._received = b""
        self._command = ""

    def do(self, *words: object) -> None:
        self.send(*words)
        self.await_ok()

    def number(self, *words: object) -> int:
        self.send(*words)
        return int(self._await(str.isdecimal))

    def send(self, *words: object) -> None:
        self._command = " ".join(map(str, words))
        os.write(self._to_guest, f"{self._command}\n".encode())

    def await_ok(self) -> None:
        self._await(lambda answer: answer == "ok")

    def _await(self, is_good: Callable[[str], bool]) -> str:
        answer = self._read_line()
        # How much of the greeting is seen depends on when the console was attached.
        if "ready".endswith(answer):
            answer = self._read_line()
        if not is_good(answer):
            raise BenchError(f"{self.name} answered {self._command!r} with {answer!r}")
        return answer

    def _read_line(self) -> str:
        while b"\n" not in self._received:
            if not await_readable(self._from_guest):
                raise BenchError(f"{self.name} did not answer {self._command!r} in {DEADLINE_S} s")
            data = os.read(self._from_guest, 4096)
            if not data:
                raise BenchError(f"{self.name} stopped before it answered {self._command!r}")
            self._received += data
        line, self._received = self._received.split(b"\n", 1)
        return line.decode(errors="replace")


class Way(Enum):
    """How children are made, in vmfork's terms. A peer does the nearest thing that it can."""

    # With default flags. A peer takes a diff, and keeps its snapshots in memory.
    DEFAULT = auto()
    # The same, for a guest that is forked once. A peer takes a full snapshot.
    FIRST = auto()
    OWN = auto()
    BORROWED = auto()
    # From one snapshot, which is taken ahead of the first request.
    RESTORED = auto()
    # Own, and with a disk. A peer has none, and takes a diff as for BORROWED.
    LIVE = auto()


@dataclass
class Children:
    """Each has been sent a ping, as early as its VMM allows, whose answer is still to be read."""

    probes: list[Probe]
    pause_ms: float | None
    phases: dict[str, float]


Request = Callable[[], Children]


class Parent(Protocol):
    probe: Probe
    has_disk: bool

    def prepare(self, count: int, stack: ExitStack) -> Request:
        """Does what may be done ahead of a request for `count` children."""

    def prepare_little(self, count: int, stack: ExitStack) -> Request:
        """The same, but the request itself has to start the children's processes."""


class Vmm(Protocol):
    name: str
    version: str

    def boot(self, memory_mib: int, way: Way, stack: ExitStack) -> Parent: ...


class Stopwatch:
    def __init__(self) -> None:
        self.laps: dict[str, float] = {}
        self._last = time.perf_counter()

    def lap(self, name: str) -> float:
        """Records and returns the milliseconds since the last lap."""
        previous, self._last = self._last, time.perf_counter()
        self.laps[name] = (self._last - previous) * 1000
        return self.laps[name]


class MemoryFile:
    """A peer may sync whatever it writes, which costs nothing in a file that has no disk."""

    def __init__(self, stack: ExitStack) -> None:
        self.fd = os.memfd_create("snapshot")
        stack.callback(os.close, self.fd)
        self.path = f"/proc/{os.getpid()}/fd/{self.fd}"


class JsonLines:
    """One JSON object a line, with descriptors, on a unix socket."""

    def __init__(self, name: str, connection: socket.socket) -> None:
        connection.settimeout(DEADLINE_S)
        self.fds: list[int] = []
        self._name = name
        self._connection = connection
        self._received = b""

    def send(self, message: dict[str, Any], *fds: int) -> None:
        socket.send_fds(self._connection, [json.dumps(message).encode() + b"\n"], fds)

    def receive(self) -> Any:
        while b"\n" not in self._received:
            try:
                data, fds, _, _ = socket.recv_fds(self._connection, 65536, 1)
            except OSError as error:
                raise BenchError(f"waiting for {self._name}: {error}") from error
            if not data:
                raise BenchError(f"{self._name} closed the connection")
            self.fds += fds
            self._received += data
        line, self._received = self._received.split(b"\n", 1)
        return json.loads(line)


def await_readable(fd: int) -> bool:
    poll = select.poll()
    poll.register(fd, select.POLLIN)
    return bool(poll.poll(DEADLINE_S * 1000))


def await_idle_host(most_s: float) -> None:
    """What one side does in the background is not to fall into another's turn."""

    def ticks() -> list[int]:
        return list(map(int, Path("/proc/stat").read_text().split()[1:9]))

    deadline = time.monotonic() + most_s
    while time.monotonic() < deadline:
        before = ticks()
        time.sleep(0.3)
        user, nice, system, *_ = (now - then for now, then in zip(ticks(), before, strict=True))
        if user + nice + system < 0.3 * os.sysconf("SC_CLK_TCK") / 2:
            return


def touch_free_memory(mib: int) -> None:
    """If this host is a VM, its own host may take back memory that has been free for a while.

    The first use of such a page then costs several times a guest's fault, for whichever side gets
    it. So this uses and frees some pages. Linux keeps free blocks of each size apart.
    """
    mmap.mmap(-1, mib << 20, mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()
    with tempfile.TemporaryFile(buffering=0, dir=os.environ["VMFORK_STORE"]) as file:
        for size in 16 << 10, 32 << 10:
            for _ in range((mib << 20) // 8 // size):
                file.write(bytes(size))


def built(name: str) -> str:
    """The lab's copy of a file from build/."""
    path = os.path.join(os.path.dirname(shutil.which("vmforkd") or ""), name)
    if not os.path.exists(path):
        raise BenchError(f"{name} is not beside vmforkd on PATH: build it with tools/build")
    return path


def spawn(stack: ExitStack, command: list[str], **options: Any) -> subprocess.Popen[bytes]:
    process = stack.enter_context(subprocess.Popen(command, **options))
    stack.callback(process.kill)
    return process


def first_line(*command: object) -> str:
    """Runs a command to its end. Its errors go to stderr."""
    words = [str(word) for word in command]
    result = subprocess.run(words, stdout=subprocess.PIPE, text=True, errors="replace")
    if result.returncode:
        raise BenchError(f"{' '.join(words)} exited with status {result.returncode}")
    return result.stdout.partition("\n")[0]


def copy_file(source: Path, target: Path) -> None:
    first_line("cp", "--reflink=auto", source, target)


def drop_cache(path: Path) -> None:
    with path.open() as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
