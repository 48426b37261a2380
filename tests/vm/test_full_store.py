"""A store that fills stalls its guests, and they go on intact."""

import errno
import hashlib
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from checks import assert_kernel_log_is_clean, assert_loads_go_on, start_loads
from harness import MIB, run, store_on, wait_for
from model import DISK_SIZE, RAM_DATA, start_modelled
from probe import start_probe

pytestmark = pytest.mark.weight(2)


@pytest.fixture
def store(request, scratch):
    with store_on(getattr(request, "param", "xfs"), scratch, "600M") as store:
        yield store


def fill(store, leaving=0):
    """Returns a file that takes all other space."""
    ballast = store.path.parent / "ballast"
    run("sync", "--file-system", store.path)
    with ballast.open("wb", buffering=0) as file:
        size = shutil.disk_usage(store.path).free - max(leaving, 8 * MIB)
        os.posix_fallocate(file.fileno(), 0, size)
        file.seek(size)
        # A refusal makes a file system take back what it had set aside.
        for step in () if leaving else (MIB, 4096, 4096):
            with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
                while True:
                    file.write(bytes(step))
    return ballast


def leave(ballast, free):
    run("sync", "--file-system", ballast)
    os.truncate(ballast, ballast.stat().st_size - max(free - shutil.disk_usage(ballast).free, 0))
    run("sync", "--file-system", ballast)


def await_pause(vm):
    wait_for(lambda: vm.inspect()["awaits_room"], f"{vm} to pause")
    assert vm.state == "paused"


class Hurried:
    """Stands in for a probe, and does not wait for a command's answer."""

    def __init__(self, vm):
        self.console = vm.console()

    def tell(self, command):
        self.console.send(f"{command}\n")

    def finish(self):
        assert self.console.expect(r"(.*?)\r?\n")[1] == b"ok"


@pytest.mark.probe
@pytest.mark.parametrize("store", ["xfs", "btrfs", "ext4"], indirect=True)
def test_vms_pause_with_the_reason_and_resume_intact(store, scratch):
    vm, model = start_modelled(store, scratch)
    spare, held = vm.fork("--ram", "own"), vm.fork("--ram", "own")
    harmless = start_probe(store, "--ram", "borrowed")
    ballast = fill(store, leaving=60 * MIB)
    console = Hurried(vm)
    model.scatter(console, 40000, 1)

    for each in (vm, spare, held):
        await_pause(each)
    assert store.vmctl("ps").out.count("paused (store full)") == 3
    store.refuses("resume", vm, saying=["store is full", "MiB more"])
    harmless.tell("ping")
    spare.remove()
    held.do("pause")
    store.vmctl("daemon", "stop")
    # Too much to be taken for full afresh, and too little to resume in.
    leave(ballast, 110 * MIB)
    assert vm.inspect()["awaits_room"]

    leave(ballast, 400 * MIB)
    wait_for(lambda: vm.state == "running", "the VM to resume")
    console.finish()
    model.check(vm)
    assert held.state == "paused"


@pytest.mark.probe
@pytest.mark.parametrize("writer", ["vcpu", "disk-write", "disk-read"])
def test_without_a_daemon_a_write_waits_for_room(store, scratch, writer):
    parent, model = start_modelled(store, scratch)
    model.scatter(parent, 5000, 1, size=DISK_SIZE)
    model.read_disk(parent, 0, 512, RAM_DATA)
    vm = parent.fork("--ram", "own")
    model.check(vm)
    console = Hurried(vm)
    store.vmctl("daemon", "stop")
    ballast = fill(store)

    if writer == "vcpu":
        model.scatter(console, 5000, 2)
    elif writer == "disk-write":
        model.write_disk(console, 0, DISK_SIZE, RAM_DATA)
    else:
        model.read_disk(console, 0, DISK_SIZE, RAM_DATA + 16 * MIB)
    # Longer than a VMM bears with a failure that has another cause.
    assert not console.console.is_readable_within(2)

    assert len(store.ids()) == 2
    parent.remove()
    ballast.unlink()
    console.finish()
    wait_for(lambda: vm.state == "running", "the VM to resume")
    model.check(vm)


@pytest.mark.weight(4)
def test_linux_notices_only_a_delay(store, busybox):
    vm = store.boot(busybox).fork("--ram", "own")
    start_loads(vm, "depth-1")
    data = random.Random(1).randbytes(16 * MIB)
    client = vm.spawn("echo ready; cat >/run/data; cp /run/data /data; sync; sha256sum /data")
    client.expect("ready\n")

    ballast = fill(store)
    with ThreadPoolExecutor() as pool:
        sent = pool.submit(client.send, data)
        try:
            await_pause(vm)
            store.refuses("exec", vm, "true", saying=["store is full"])
        finally:
            ballast.unlink()
        sent.result()
    assert client.finish().split()[0].decode() == hashlib.sha256(data).hexdigest()
    wait_for(lambda: vm.state == "running", "the VM to resume")
    assert_loads_go_on(vm, "depth-1")
    assert_kernel_log_is_clean(vm)
