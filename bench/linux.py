"""The Linux guest that every VMM runs, with a disk and a network, and how vmfork runs it."""

import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

import agent
from vmfork import Vmfork

from vmm import DEADLINE_S, first_line

MEMORY_MIB = 512
COMMAND = ["/bin/echo", "hello"]
OUTPUT = b"hello\n"

# Connects to one of a guest's TCP ports.
Dial = Callable[[int], socket.socket]


def build_root(name: str = "busybox") -> Path:
    builder = Path(__file__).resolve().parent.parent / "tests/images/build"
    image = os.environ.get(f"VMFORK_IMAGE_{name.upper()}") or first_line(builder, name)
    return Path(image, "rootfs.ext4")


class Linux(ABC):
    """Making one does what may be done ahead of a boot."""

    # Of its last fork, if the VMM reports them.
    phases: Mapping[str, float] = {}

    @abstractmethod
    def boot(self) -> None:
        """Returns once it has run COMMAND."""

    @abstractmethod
    def start(self, command: list[str], stdin: bool = False) -> socket.socket:
        """Returns the stream of a command that the agent has started."""

    @abstractmethod
    def dial(self, port: int) -> socket.socket:
        """Connects to one of its TCP ports."""

    @abstractmethod
    def add_children(self, count: int) -> None:
        """Each runs COMMAND."""

    def run(self, command: list[str]) -> None:
        """It must print OUTPUT."""
        await_output(self.start(command))


def await_output(stream: socket.socket) -> None:
    with stream:
        agent.await_output(stream, OUTPUT)


class VmforkLinux(Linux):
    def __init__(self, vmfork: Vmfork, root: Path, stack: ExitStack, **settings: object) -> None:
        self._vmfork = vmfork
        self._settings = {"rootfs": str(root), "memory": MEMORY_MIB << 20, **settings}
        self._stack = stack

    def boot(self) -> None:
        vm = self._vmfork.call("vm.run", **self._settings)
        self._vm, self._address = vm["id"], vm["ip"]
        self._vmfork.remove_later([self._vm], self._stack)
        self.run(COMMAND)

    def start(self, command: list[str], stdin: bool = False) -> socket.socket:
        return self._vmfork.open_stream("vm.exec", vm=self._vm, command=command, stdin=stdin)

    def dial(self, port: int) -> socket.socket:
        return socket.create_connection((self._address, port), DEADLINE_S)

    def prepare_fork(self, stack: ExitStack) -> Callable[[], Dial]:
        def fork() -> Dial:
            report = self._vmfork.call("vm.fork", vm=self._vm)
            (vm,), self.phases = report["children"], report["phases"]
            self._vmfork.remove_later([vm], stack)
            address = self._vmfork.call("vm.inspect", vm=vm)["ip"]
            return lambda port: socket.create_connection((address, port), DEADLINE_S)

        return fork

    def add_children(self, count: int) -> None:
        vms = self._vmfork.call("vm.fork", vm=self._vm, ram="borrowed", count=count)["children"]
        self._vmfork.remove_later(vms, self._stack)
        for vm in vms:
            await_output(self._vmfork.open_stream("vm.exec", vm=vm, command=COMMAND))
