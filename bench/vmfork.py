"""Drives vmfork over its socket."""

import os
import select
import shutil
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from vmm import (
    BenchError,
    Children,
    JsonLines,
    Parent,
    Probe,
    Request,
    Stopwatch,
    Way,
    await_readable,
    built,
    first_line,
)


class Vmfork:
    name = "vmfork"
    program: str | Path = "vmforkd"
    options: tuple[str, ...] = ()

    def __init__(self, store: Path, stack: ExitStack) -> None:
        self.store = store
        self._stack = stack
        self._connect()
        stack.callback(self._shut_down)
        self.version: str = self.call("version")["version"]
        self.kvm: str = self.call("host.doctor")["kvm"]

    def start_probe(self, memory_mib: int, stack: ExitStack, **params: object) -> tuple[str, Probe]:
        machine = {"kernel": built("vmfork-probe"), "memory": memory_mib << 20}
        vm = self.call("vm.run", no_agent=True, **machine, **params)["id"]
        self.remove_later([vm], stack)
        self.call("vm.console", vm=vm)
        return vm, self._take_console("parent", stack)

    def boot(self, memory_mib: int, way: Way, stack: ExitStack) -> "ProbeParent":
        return ProbeParent(self, memory_mib, way, "nat", stack)

    def call(self, method: str, **params: object) -> Any:
        self._send(method, **params)
        return self._receive(method)

    @contextmanager
    def meanwhile(self, method: str, **params: object) -> Iterator[Callable[[], bool]]:
        """Makes a call while the block runs, and yields a way to tell whether it has ended."""
        self._send(method, **params)
        yield lambda: bool(select.select([self._connection], [], [], 0)[0])
        self._receive(method)

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """Runs the block with no daemon."""
        self._stop_daemon()
        yield
        self._connect()

    def open_stream(self, method: str, **params: object) -> socket.socket:
        self.call(method, **params)
        return self.take_stream()

    def take_stream(self) -> socket.socket:
        return socket.socket(fileno=self._daemon.fds.pop())

    def ping_children(self, vms: list[str], stack: ExitStack) -> list[Probe]:
        self.remove_later(vms, stack)
        return self.ping(vms, stack)

    def ping(self, vms: list[str], stack: ExitStack) -> list[Probe]:
        for vm in vms:
            self._send("vm.console", vm=vm)
        probes = []
        for _ in vms:
            self._receive("vm.console")
            probes.append(self._take_console("child", stack))
            probes[-1].send("ping")
        return probes

    def remove_later(self, vms: list[str], stack: ExitStack) -> None:
        for vm in vms:
            self.call_later(stack, "vm.remove", vm=vm, force=True)

    def call_later(self, stack: ExitStack, method: str, **params: object) -> None:
        def call(failure: object, *_: object) -> None:
            # After a failure the connection may be out of step, so _shut_down() removes the VMs.
            if not failure:
                self.call(method, **params)

        stack.push(call)

    def _take_console(self, role: str, stack: ExitStack) -> Probe:
        console = self._daemon.fds.pop(0)
        stack.callback(os.close, console)
        return Probe(f"vmfork's {role}", console, console)

    def _connect(self) -> None:
        first_line(self.program, "--store", self.store, "--detach", *self.options)
        self._connection = self._stack.enter_context(socket.socket(socket.AF_UNIX))
        self._connection.connect(str(self.store / "vmforkd.sock"))
        self._daemon = JsonLines("vmforkd", self._connection)

    def _send(self, method: str, **params: object) -> None:
        self._daemon.send({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})

    def _receive(self, method: str) -> Any:
        reply = self._daemon.receive()
        if "error" in reply:
            raise BenchError(f"vmforkd refused {method}: {reply['error']['message']}")
        return reply["result"]

    def _shut_down(self) -> None:
        # VMs outlive their daemon, so one that has died is started again to remove them.
        self._connect()
        try:
            for vm in self.call("vm.list", all=True)["vms"]:
                self.call("vm.remove", vm=vm["id"], force=True)
        finally:
            self._stop_daemon()

    def _stop_daemon(self) -> None:
        daemon = os.pidfd_open(self.call("version")["pid"])
        self._stack.callback(os.close, daemon)
        self.call("daemon.stop")
        await_readable(daemon)


class Unjailed(Vmfork):
    """Another daemon, built without the jail, on a store of its own."""

    name = "vmfork-unjailed"

    def __init__(self, work: Path, stack: ExitStack) -> None:
        directory = work / self.name
        directory.mkdir()
        stack.callback(shutil.rmtree, directory)
        shutil.copy(built("unjailed-vmm"), directory / "vmfork-vmm")
        self.program = shutil.copy(built("unjailed-vmforkd"), directory / "vmforkd")
        super().__init__(directory / "store", stack)


class Unprepared(Vmfork):
    """Another daemon, which makes nothing ahead of need, on a store of its own."""

    name = "vmfork-no-spares"
    options = ("--no-spares",)

    def __init__(self, work: Path, stack: ExitStack) -> None:
        stack.callback(shutil.rmtree, work / self.name)
        super().__init__(work / self.name, stack)


class Unconnected:
    """The same daemon, whose VMs have no network."""

    name = "vmfork-unconnected"

    def __init__(self, vmfork: Vmfork) -> None:
        self.version = vmfork.version
        self._vmfork = vmfork

    def boot(self, memory_mib: int, way: Way, stack: ExitStack) -> Parent:
        return ProbeParent(self._vmfork, memory_mib, way, "none", stack)


class ProbeParent:
    def __init__(
        self,
        vmfork: Vmfork,
        memory_mib: int,
        way: Way,
        network: str,
        stack: ExitStack,
        has_disk: bool = False,
    ) -> None:
        self.has_disk = has_disk or way == Way.LIVE
        params = {"network": network}
        if self.has_disk:
            params["rootfs"] = str(vmfork.store.with_name("disk"))
            first_line("mke2fs", "-qFt", "ext4", params["rootfs"], f"{memory_mib}M")
            stack.callback(os.unlink, params["rootfs"])
        self.vm, self.probe = vmfork.start_probe(memory_mib, stack, **params)
        self._vmfork = vmfork
        self._way = way
        self._stack = stack
        self._snapshot = ""

    def prepare(self, count: int, stack: ExitStack) -> Request:
        if count > 1:
            self._vmfork.call("prewarm", source=self.vm, count=count)
        return self.prepare_little(count, stack)

    def prepare_little(self, count: int, stack: ExitStack) -> Request:
        if self._way != Way.RESTORED:
            return partial(self._fork, count, stack)
        if not self._snapshot:
            self._snapshot = self._vmfork.call("vm.snapshot", vm=self.vm, name=self.vm)["name"]
            self._vmfork.call_later(self._stack, "snapshot.remove", name=self._snapshot)
        return partial(self._restore, count, stack)

    def _fork(self, count: int, stack: ExitStack) -> Children:
        ram = {Way.BORROWED: "borrowed", Way.OWN: "own", Way.LIVE: "own"}.get(self._way)
        result = self._vmfork.call("vm.fork", vm=self.vm, ram=ram, count=count)
        self.children: list[str] = result["children"]
        watch = Stopwatch()
        probes = self._vmfork.ping_children(result["children"], stack)
        watch.lap("console")
        return Children(probes, result["pause_ms"], result["phases"] | watch.laps)

    def _restore(self, count: int, stack: ExitStack) -> Children:
        watch = Stopwatch()
        params = {"from": self._snapshot, "ram": "borrowed"}
        vms = [self._vmfork.call("vm.run", **params)["id"] for _ in range(count)]
        watch.lap("restore")
        probes = self._vmfork.ping_children(vms, stack)
        watch.lap("console")
        return Children(probes, None, watch.laps)
