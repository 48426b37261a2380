"""The same Linux guest under vmfork and Firecracker, and children of it that run a command."""

import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import agent
from agent import Frame
from firecracker import Firecracker, MemoryFile, copy_file
from firecracker_process import Process
from vmfork import Vmfork

from vmm import DEADLINE_S, BenchError, Stopwatch, built, first_line

MEMORY_MIB = 512
COMMAND = ["/bin/echo", "hello"]
OUTPUT = b"hello\n"
# Those of src/base/guest_network.h.
ADDRESS, GATEWAY = "192.0.0.2", "192.0.0.1/30"
MAC, GATEWAY_MAC = "02:76:6d:66:6b:02", "02:76:6d:66:6b:01"
TAP = "firecracker0"
ADD_TAP = f"""
    ip tuntap add {TAP} mode tap
    ip address add {GATEWAY} dev {TAP}
    ip link set {TAP} address {GATEWAY_MAC} up
"""
WITH_TAP = "unshare", "--net", "sh", "-ec", f'{ADD_TAP} exec "$@"', "-"
# That of src/daemon/boot_files.c.
CMDLINE = f"console=ttyS0 loglevel=4 panic=-1 reboot=panic_warm pci=off rdinit={agent.PATH}"


def build_root() -> Path:
    builder = Path(__file__).resolve().parent.parent / "tests/images/build"
    image = os.environ.get("VMFORK_IMAGE_BUSYBOX") or first_line(builder, "busybox")
    return Path(image, "rootfs.ext4")


class VmforkLinux:
    def __init__(
        self, vmfork: Vmfork, root: Path, stack: ExitStack, networked: bool = False
    ) -> None:
        self._vmfork = vmfork
        self._stack = stack
        network = "nat" if networked else "none"
        vm = vmfork.call("vm.run", rootfs=str(root), memory=MEMORY_MIB << 20, network=network)
        self._vm, self.address = vm["id"], vm["ip"]
        vmfork.remove_later([self._vm], stack)
        self.run(COMMAND)

    def run(self, command: list[str]) -> None:
        """It must print OUTPUT."""
        self._exec(self._vm, command)

    def add_children(self, count: int) -> None:
        vms = self._vmfork.call("vm.fork", vm=self._vm, ram="borrowed", count=count)["children"]
        self._vmfork.remove_later(vms, self._stack)
        for vm in vms:
            self._exec(vm, COMMAND)

    def _exec(self, vm: str, command: list[str]) -> None:
        with self._vmfork.open_stream("vm.exec", vm=vm, command=command) as stream:
            agent.await_output(stream, OUTPUT)


class FirecrackerLinux:
    """Every child comes from one snapshot, which the first one's arrival takes."""

    address = ADDRESS

    def __init__(
        self, firecracker: Firecracker, root: Path, stack: ExitStack, networked: bool = False
    ) -> None:
        self._firecracker = firecracker
        self._stack = stack
        self._networked = networked
        self._state = MemoryFile(stack)
        self._vm = firecracker.start("parent", stack)
        self._memory = self._vm.directory / "memory"
        if networked:
            self._add_tap()
        self._boot(root)
        give_identity(self._vm, Frame.BOOT, [])
        self.run(COMMAND)

    def run(self, command: list[str]) -> None:
        run_in(self._vm, command)

    def add_children(self, count: int) -> None:
        for _ in range(count):
            self.prepare_child(self._stack)()

    def prepare_child(self, stack: ExitStack) -> Callable[[], dict[str, float]]:
        """Starts its process, with its disk and tap. What is returned restores it and runs."""
        if not self._memory.exists():
            # It stays paused, so that its disk stays of the snapshot's instant.
            self._vm.call("PATCH", "/vm", state="Paused")
            self._vm.save("Full", self._state.path, self._memory)
        child = self._firecracker.start("child", stack, WITH_TAP if self._networked else ())
        copy_file(self._vm.directory / "disk", child.directory / "disk")

        def restore() -> dict[str, float]:
            watch = Stopwatch()
            child.send_load(self._state.path, self._memory)
            child.await_reply()
            give_identity(child, Frame.CLONED, [f"time_ns={time.time_ns()}"])
            watch.lap("create")
            run_in(child, COMMAND)
            watch.lap("exec")
            return watch.laps

        return restore

    def _add_tap(self) -> None:
        """In the lab's own namespace, with no veth and no translation, as no clone could be."""
        first_line("sh", "-ec", ADD_TAP)
        self._stack.callback(first_line, "ip", "link", "delete", TAP)
        interface = {"iface_id": "eth0", "host_dev_name": TAP, "guest_mac": MAC}
        self._vm.call("PUT", "/network-interfaces/eth0", **interface)

    def _boot(self, root: Path) -> None:
        vm = self._vm
        copy_file(root, vm.directory / "disk")
        (vm.directory / "initrd").write_bytes(agent.make_initramfs(Path(built("vmfork-agent"))))
        boot = {"kernel_image_path": built("vmlinux"), "initrd_path": "initrd"}
        vm.call("PUT", "/boot-source", boot_args=CMDLINE, **boot)
        vm.call("PUT", "/machine-config", vcpu_count=1, mem_size_mib=MEMORY_MIB)
        vm.call("PUT", "/drives/disk", drive_id="disk", path_on_host="disk", is_root_device=False)
        vm.call("PUT", "/vsock", guest_cid=3, uds_path="vsock")
        with socket.socket(socket.AF_UNIX) as listener:
            listener.settimeout(DEADLINE_S)
            listener.bind(f"{vm.directory}/vsock_{agent.HOST_PORT_LOG}")
            listener.listen()
            vm.call("PUT", "/actions", action_type="InstanceStart")
            self._stack.enter_context(listener.accept()[0])


def give_identity(vm: Process, kind: Frame, fields: list[str]) -> None:
    with connect_to_agent(vm) as stream:
        agent.request(stream, kind, agent.identity() + fields)


def run_in(vm: Process, command: list[str]) -> None:
    with connect_to_agent(vm) as stream:
        agent.request(stream, Frame.EXEC, [f"arg={word}" for word in command])
        agent.await_output(stream, OUTPUT)


@contextmanager
def connect_to_agent(vm: Process) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as stream:
        stream.connect(str(vm.directory / "vsock"))
        stream.sendall(f"CONNECT {agent.PORT}\n".encode())
        line = b""
        while not line.endswith(b"\n"):
            line += agent.receive(stream, 1)
        if not line.startswith(b"OK "):
            raise BenchError(f"Firecracker answered a vsock connection with {line!r}")
        yield stream
