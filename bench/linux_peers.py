"""The same Linux guest and agent under Firecracker and QEMU."""

import ctypes
import fcntl
import itertools
import os
import random
import socket
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import agent
import firecracker_process
import qemu
from agent import Frame
from firecracker import HUGE_PAGES, Firecracker, copy_data
from linux import COMMAND, MEMORY_MIB, Dial, Linux, VmforkLinux, await_output
from qemu import Qemu
from vmfork import Vmfork

from vmm import DEADLINE_S, IS_ARM, BenchError, MemoryFile, Stopwatch, Vmm, built, copy_file

# Those of src/wire/guest_network.h.
ADDRESS, GATEWAY = "192.0.0.2", "192.0.0.1/30"
MAC, GATEWAY_MAC = "02:76:6d:66:6b:02", "02:76:6d:66:6b:01"
TAP = "peer0"
FICLONE = 0x40049409
ADD_TAP = f"""
    ip tuntap add {TAP} mode tap
    ip address add {GATEWAY} dev {TAP}
    ip link set {TAP} address {GATEWAY_MAC} up
"""
WITH_TAP = "unshare", "--net", "sh", "-ec", f'{ADD_TAP} exec "$@"', "-"
# That of src/daemon/host/boot_files.c.
CMDLINE = (
    "console=ttyS0 loglevel=4 panic=-1 reboot=panic_warm sysctl.vm.compaction_proactiveness=0 "
    + ("" if IS_ARM else "pci=off tsc=nowatchdog initcall_blacklist=pci_arch_init ")
    + f"rdinit={agent.PATH}"
)

Connect = Callable[[], socket.socket]
# Runs COMMAND in a new child, and returns its phases.
Restore = Callable[[], dict[str, float]]


def join_network(pid: int) -> None:
    """Moves the calling thread."""
    with open(f"/proc/{pid}/ns/net") as namespace:
        if ctypes.CDLL(None).setns(namespace.fileno(), 0):
            raise BenchError(f"cannot join the network of process {pid}")


def dial_from(pid: int, port: int) -> socket.socket:
    """From its tap's namespace, with no veth and no translation, as no clone could be."""
    with ThreadPoolExecutor(1, initializer=join_network, initargs=(pid,)) as thread:
        return thread.submit(socket.create_connection, (ADDRESS, port), DEADLINE_S).result()


def give_identity(connect: Connect, kind: Frame) -> None:
    with connect() as stream:
        agent.request(stream, kind, [*agent.identity(), f"time_ns={time.time_ns()}"])


def start_in(connect: Connect, command: list[str], stdin: bool = False) -> socket.socket:
    stream = connect()
    agent.request(stream, Frame.EXEC, [*(f"arg={word}" for word in command), f"stdin={stdin:d}"])
    return stream


def restore(load: Callable[[], None], connect: Connect) -> dict[str, float]:
    watch = Stopwatch()
    load()
    give_identity(connect, Frame.CLONED)
    watch.lap("create")
    await_output(start_in(connect, COMMAND))
    watch.lap("exec")
    return watch.laps


class PeerLinux(Linux):
    """Its tap is in a namespace of its own. Every child comes from one snapshot."""

    _pid: int
    _connect: Connect

    def __init__(self, directory: Path, root: Path, stack: ExitStack) -> None:
        self._stack = stack
        self._state = MemoryFile(stack)
        self._is_saved = False
        copy_file(root, directory / "disk")
        (directory / "initrd").write_bytes(agent.make_initramfs(Path(built("vmfork-agent"))))

    def boot(self) -> None:
        with self._listen() as listener:
            listener.settimeout(DEADLINE_S)
            listener.listen()
            self._power_on()
            self._stack.enter_context(listener.accept()[0])
        give_identity(self._connect, Frame.BOOT)
        self.run(COMMAND)

    def start(self, command: list[str], stdin: bool = False) -> socket.socket:
        return start_in(self._connect, command, stdin)

    def dial(self, port: int) -> socket.socket:
        return dial_from(self._pid, port)

    def add_children(self, count: int) -> None:
        for _ in range(count):
            self.prepare_child(self._stack)()

    def prepare_child(self, stack: ExitStack) -> Restore:
        """Starts its process, with its disk and tap."""
        if not self._is_saved:
            # It stays paused, so that its disk stays of the snapshot's instant.
            self._save()
            self._is_saved = True
        return self._start_child(stack)

    @abstractmethod
    def _listen(self) -> socket.socket:
        """Binds the port that the agent calls when it is up."""

    @abstractmethod
    def _power_on(self) -> None: ...

    @abstractmethod
    def _save(self) -> None: ...

    @abstractmethod
    def _start_child(self, stack: ExitStack) -> Restore: ...


def connect_through(vm: firecracker_process.Process) -> socket.socket:
    stream = socket.socket(socket.AF_UNIX)
    stream.connect(str(vm.directory / "vsock"))
    stream.sendall(f"CONNECT {agent.PORT}\n".encode())
    # The agent says nothing until it is asked.
    if not (line := stream.recv(64)).startswith(b"OK "):
        raise BenchError(f"Firecracker answered a vsock connection with {line!r}")
    return stream


class FirecrackerLinux(PeerLinux):
    def __init__(
        self, firecracker: Firecracker, root: Path, stack: ExitStack, takes_diffs: bool = False
    ) -> None:
        self._firecracker = firecracker
        self._memory: MemoryFile | None = None
        self._vm = vm = firecracker.start("parent", stack, WITH_TAP)
        self._pid = vm.pid
        self._connect = partial(connect_through, vm)
        super().__init__(vm.directory, root, stack)

        boot = {"kernel_image_path": built("vmlinux"), "initrd_path": "initrd"}
        vm.call("PUT", "/boot-source", boot_args=CMDLINE, **boot)
        paging = {"track_dirty_pages": True} if takes_diffs else HUGE_PAGES
        vm.call("PUT", "/machine-config", vcpu_count=1, mem_size_mib=MEMORY_MIB, **paging)
        vm.call("PUT", "/drives/disk", drive_id="disk", path_on_host="disk", is_root_device=False)
        vm.call("PUT", "/vsock", guest_cid=3, uds_path="vsock")
        vm.call("PUT", "/network-interfaces/0", iface_id="0", host_dev_name=TAP, guest_mac=MAC)

    def prepare_fork(self, stack: ExitStack) -> Callable[[], Dial]:
        """The diff goes over a copy of the last snapshot. The child gets no identity."""
        vm, child = self._vm, self._firecracker.start("child", stack, WITH_TAP)
        previous, memory = self._memory, MemoryFile(self._stack)
        self._memory = memory
        if previous:
            copy_data(previous.fd, memory.fd)
            os.ftruncate(previous.fd, 0)

        def fork() -> Dial:
            vm.call("PATCH", "/vm", state="Paused")
            vm.save("Diff", self._state.path, memory.path)
            with (
                open(vm.directory / "disk", "rb") as disk,
                open(child.directory / "disk", "wb") as copy,
            ):
                fcntl.ioctl(copy, FICLONE, disk.fileno())
            vm.send("PATCH", "/vm", state="Resumed")
            child.send_load(self._state.path, memory.path)
            child.await_reply()
            vm.await_reply()
            return partial(dial_from, child.pid)

        return fork

    def _listen(self) -> socket.socket:
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(f"{self._vm.directory}/vsock_{agent.HOST_PORT_LOG}")
        return listener

    def _power_on(self) -> None:
        self._vm.call("PUT", "/actions", action_type="InstanceStart")

    def _save(self) -> None:
        self._vm.call("PATCH", "/vm", state="Paused")
        self._vm.save("Full", self._state.path, self._vm.directory / "memory")

    def _start_child(self, stack: ExitStack) -> Restore:
        child = self._firecracker.start("child", stack, WITH_TAP)
        copy_file(self._vm.directory / "disk", child.directory / "disk")

        def load() -> None:
            child.send_load(self._state.path, self._vm.directory / "memory")
            child.await_reply()

        return partial(restore, load, partial(connect_through, child))


# A guest's address on vhost-vsock is the whole host's.
CIDS = itertools.count(random.randrange(1 << 20, 1 << 30))


def connect_to(cid: int) -> socket.socket:
    """A child is not heard until it has learned its new address, and gives no sign of that."""
    deadline = time.monotonic() + DEADLINE_S
    while time.monotonic() < deadline:
        with socket.socket(socket.AF_VSOCK) as stream:
            stream.settimeout(0.3)
            if not stream.connect_ex((cid, agent.PORT)):
                return stream.dup()
    raise BenchError("the agent of QEMU's guest does not answer")


class QemuLinux(PeerLinux):
    """One that is to have children keeps its RAM in a file, which they map."""

    def __init__(
        self, peer: Qemu, root: Path, stack: ExitStack, lends: bool, more: Sequence[str] = ()
    ) -> None:
        self._peer = peer
        self._more = more
        self._directory = peer.make_directory(stack)
        self._memory = self._directory / "memory" if lends else None
        super().__init__(self._directory, root, stack)
        self._vm, self._connect = self._spawn("parent", self._directory, stack)
        self._pid = self._vm.pid

    def _spawn(self, role: str, directory: Path, stack: ExitStack) -> tuple[qemu.Process, Connect]:
        cid = next(CIDS)
        options = f"""
            -S -global virtio-mmio.force-legacy=false -device vhost-vsock-device,guest-cid={cid}
            -drive id=disk,file=disk,format=raw,if=none,cache=unsafe
            -device virtio-blk-device,drive=disk
            -netdev tap,id=tap,ifname={TAP},script=no,downscript=no,vhost=on
            -device virtio-net-device,netdev=tap,mac={MAC}
            {"-incoming defer" if role == "child" else ""}
        """.split()
        options += [
            "-kernel",
            built("vmlinux" if IS_ARM else "bzImage"),
            "-initrd",
            str(self._directory / "initrd"),
        ]
        options += ["-append", CMDLINE, *self._more]
        options += qemu.ram_options(MEMORY_MIB, self._memory, shared=role == "parent")
        wrapper = "env", "--chdir", str(directory), *WITH_TAP
        return qemu.Process(role, options, stack, wrapper), partial(connect_to, cid)

    def _listen(self) -> socket.socket:
        listener = socket.socket(socket.AF_VSOCK)
        listener.bind((socket.VMADDR_CID_ANY, agent.HOST_PORT_LOG))
        return listener

    def _power_on(self) -> None:
        self._vm.call("cont")

    def _save(self) -> None:
        self._vm.save(self._state)

    def _start_child(self, stack: ExitStack) -> Restore:
        directory = self._peer.make_directory(stack)
        copy_file(self._directory / "disk", directory / "disk")
        child, connect = self._spawn("child", directory, stack)

        def load() -> None:
            child.begin_load(self._state)
            child.finish_load()

        return partial(restore, load, connect)


def prepare(vmm: Vmm, root: Path, stack: ExitStack, lends: bool = False) -> Linux:
    if isinstance(vmm, Vmfork):
        return VmforkLinux(vmm, root, stack)
    if isinstance(vmm, Firecracker):
        return FirecrackerLinux(vmm, root, stack)
    assert isinstance(vmm, Qemu)
    return QemuLinux(vmm, root, stack, lends)
