"""Drives vmfork over its socket."""

import os
import select
import socket
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from vmm import DEADLINE_S, BenchError, Child, JsonLines, Parent, Probe, first_line


class Vmfork:
    name = "vmfork"

    def __init__(self, store: Path, stack: ExitStack) -> None:
        self._store = store
        self._stack = stack
        self._connect()
        stack.callback(self._shut_down)
        self.version: str = self._call("version")["version"]
        self.kvm: str = self._call("host.doctor")["kvm"]

    def boot(self, kernel: str, memory_mib: int, stack: ExitStack) -> Parent:
        vm = self._call("vm.run", kernel=kernel, no_agent=True, memory=memory_mib << 20)["id"]
        return Parent(self._adopt(vm, "parent", stack), lambda own: partial(self._fork, vm, own))

    def _fork(self, vm: str, stack: ExitStack) -> Child:
        result = self._call("vm.fork", vm=vm, ram="own")
        probe = self._adopt(result["children"][0], "child", stack)
        return Child(probe, result["pause_ms"], result["phases"])

    def _adopt(self, vm: str, role: str, stack: ExitStack) -> Probe:
        def remove(failure: object, *_: object) -> None:
            # After a failure the connection may be out of step, so _shut_down() removes the VM.
            if not failure:
                self._call("vm.remove", vm=vm, force=True)

        stack.push(remove)
        self._call("vm.console", vm=vm)
        console = self._daemon.fds.pop()
        stack.callback(os.close, console)
        return Probe(f"vmfork's {role}", console, console)

    def _connect(self) -> None:
        first_line("vmforkd", "--store", self._store, "--detach")
        connection = self._stack.enter_context(socket.socket(socket.AF_UNIX))
        connection.connect(str(self._store / "vmforkd.sock"))
        self._daemon = JsonLines("vmforkd", connection)

    def _call(self, method: str, **params: object) -> Any:
        self._daemon.send({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        reply = self._daemon.receive()
        if "error" in reply:
            raise BenchError(f"vmforkd refused {method}: {reply['error']['message']}")
        return reply["result"]

    def _shut_down(self) -> None:
        # VMs outlive their daemon, so one that has died is started again to remove them.
        self._connect()
        daemon = os.pidfd_open(self._call("version")["pid"])
        self._stack.callback(os.close, daemon)
        try:
            for vm in self._call("vm.list", all=True)["vms"]:
                self._call("vm.remove", vm=vm["id"], force=True)
        finally:
            self._call("daemon.stop")
            select.select([daemon], [], [], DEADLINE_S)
