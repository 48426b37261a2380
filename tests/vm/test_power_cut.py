"""What a call has just acknowledged is on the store's device: tests/power-cuts, without a reboot.

The store has a loop device. A copy of its image holds what the file system has written so far, and
nothing of its cache.
"""

import contextlib
import os
import random

import pytest
from crash import SteppedDaemon, announce_seed
from harness import LONG, MIB, Vm, program, run, store_in, store_on, wait_for
from model import start_modelled
from owning import Branch
from power_cut import move_on
from probe import Probe

OTHERS = [pytest.param(name, marks=pytest.mark.long) for name in ("xfs", "ext4")]
FILESYSTEMS = pytest.mark.parametrize("filesystem", ["btrfs", *OTHERS])


def await_no_device(image):
    """The kernel would take a copy of the image, or its next mount, for the same file system."""
    wait_for(lambda: not run("losetup", "--associated", image).out, "the loop device to go")


@contextlib.contextmanager
def power_cut_after(opened, scratch, then=lambda: None):
    """Cuts the power of a store in scratch/image as the block ends."""
    image, copy = scratch / "image", scratch / "copy"
    with opened as store:
        try:
            yield store
            run("cp", "--reflink=auto", image, copy)
        finally:
            then()
    await_no_device(image)
    copy.replace(image)


def reopen(scratch):
    return store_in(scratch / "image", scratch / "mount")


def prepare_arrival(way, parent, scratch):
    """Returns a call that puts the directory of a VM like `parent` into vms/."""
    if way in ("restore", "rollback"):
        parent.do("snapshot", "base")
    machine = {"kernel": str(program("vmfork-probe")), "no_agent": True, "memory": 32 * MIB}
    return {
        "fork": ("vm.fork", {"vm": parent.id, "ram": "own"}),
        "fan-out": ("vm.fork", {"vm": parent.id, "ram": "borrowed", "count": 2}),
        "run": ("vm.run", machine | {"rootfs": str(scratch / "probe.ext4")}),
        "restore": ("vm.run", {"from": "base"}),
        "rollback": ("vm.rollback", {"vm": parent.id, "snapshot": "base"}),
    }[way]


@pytest.mark.probe
@FILESYSTEMS
@pytest.mark.parametrize("commits", ["before the call", "before its last rename"])
@pytest.mark.parametrize("way", ["fork", "fan-out", "run", "restore", "rollback"])
def test_a_vm_that_hibernates_as_soon_as_it_is_made_wakes(scratch, filesystem, way, commits):
    """A file system commits when it likes, and after that only what is synced need reach it."""
    with power_cut_after(store_on(filesystem, scratch, "600M"), scratch) as store:
        daemon = SteppedDaemon(store, scratch)
        parent, model = start_modelled(store, scratch, memory=32 * MIB)
        method, params = prepare_arrival(way, parent, scratch)
        known = parent.directory.stat().st_ino

        def commit():
            arrived = {entry.inode() for entry in os.scandir(store.path / "vms")} - {known}
            if len(arrived) < params.get("count", 1):
                run("sync", "--file-system", store.path)

        commit()
        if commits == "before the call":
            result = store.call(method, **params)
        else:
            result = daemon.step_through(commit, method, **params)
        vm = Probe(store, result.get("id") or result["children"][0])
        move_on(vm, model, random.Random(1))
        vm.call("vm.hibernate")

    with reopen(scratch) as store:
        assert vm.id in store.ids(), "the VM is lost"
        vm = Probe(store, vm.id)
        assert vm.state == "hibernated"
        vm.do("wake")
        model.check(vm)


@pytest.mark.probe
@pytest.mark.timeout(7200 if LONG else 600)
@pytest.mark.parametrize("filesystem", ["xfs", "btrfs"])
@pytest.mark.parametrize("arrival", [None, "vm.hibernate", "vm.snapshot"])
def test_a_cut_at_any_step_of_becoming_own_loses_nothing(scratch, filesystem, arrival):
    """The short form takes one of the steps."""
    with store_on(filesystem, scratch, "600M") as store:
        count = Branch(store, scratch).count_steps()
    steps = range(1, count + 1)

    for step in steps if LONG else [random.Random(f"{announce_seed()} {arrival}").choice(steps)]:
        print(f"at step {step} of {count}")
        await_no_device(scratch / "image")
        with (
            contextlib.ExitStack() as hold,
            power_cut_after(reopen(scratch), scratch, hold.close) as store,
        ):
            branch = Branch(store, scratch)
            hold.enter_context(branch.held(step))
            if arrival:
                branch.interrupt(arrival, **({"name": "point"} if "snapshot" in arrival else {}))

        with reopen(scratch) as store:
            branch.check_relatives(store)
            vm = Probe(store, branch.vm.id)
            if arrival == "vm.snapshot":
                branch.model.check(vm.restore("point"))
            if arrival == "vm.hibernate":
                branch.model.check(vm)
            else:
                assert vm.state == "failed"
                vm.do("start")
                assert vm.count() == 1


@pytest.mark.weight(7)
@FILESYSTEMS
def test_named_volumes_outlast_their_vm_and_then_belong_to_the_next(scratch, busybox, filesystem):
    def boot(store):
        store.clear()  # A removal need not be durable, so the last VM may be back.
        member = {"stack": "shop", "service": "db", "volumes": [{"name": "data", "path": "/home"}]}
        machine = {"rootfs": str(busybox), "memory": 128 * MIB, "append": "norandmaps"}
        return Vm(store, store.call("vm.run", **member, **machine)["id"])

    with power_cut_after(store_on(filesystem, scratch), scratch) as store:
        vm = boot(store)
        vm.sh("echo first >/home/story; sync")
        vm.remove()

    with power_cut_after(reopen(scratch), scratch) as store:
        vm = boot(store)
        assert vm.sh("cat /home/story; echo second >>/home/story; sync") == "first"

    with reopen(scratch) as store:
        assert boot(store).sh("cat /home/story").split() == ["first", "second"]
