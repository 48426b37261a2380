"""No RAM is shared while anything can still write to it."""

import os
import shutil
from pathlib import Path

import pytest
from harness import MIB, program, run
from model import start_modelled
from probe import Probe

pytestmark = [pytest.mark.probe, pytest.mark.weight(1)]


def start_daemon_whose_vmms_keep(store, scratch, name, how):
    """A daemon takes the VMM from its own directory. Returns the FIFO that release() takes."""
    fifo, wrapper = scratch / "until", scratch / "vmfork-vmm"
    os.mkfifo(fifo)
    wrapper.write_text(
        f"#!/bin/sh\nexport KEEP_PATTERN='*/{name}' KEEP_AS={how} KEEP_UNTIL='{fifo}'\n"
        f"exec '{program('test-greedy-vmm')}'\n"
    )
    wrapper.chmod(0o755)
    run(shutil.copy(program("vmforkd"), scratch), "--store", store.path, "--detach")
    return fifo


def release(fifo):
    with fifo.open("w"):
        fifo.unlink()


def assert_sharing_is_refused(store, vm, name):
    saying = [vm, f"its {name} file", "open for writing"]
    with store.unchanged():
        store.refuses("fork", "-n", 2, "--ram", "borrowed", vm, saying=saying)
        store.refuses("snapshot", vm, "point", saying=saying)


def assert_sharing_works(vm, model):
    vm.do("snapshot", "point")
    for each in (*vm.fork_many(2), vm.restore("point"), vm):
        model.copy().check(each)


@pytest.mark.parametrize("how", ["descriptor", "mapping"])
@pytest.mark.parametrize(("ram", "name"), [("own", "ram"), ("borrowed", "layer-0")])
def test_a_vmm_that_keeps_write_access_gets_no_relatives(store, scratch, ram, name, how):
    fifo = start_daemon_whose_vmms_keep(store, scratch, name, how)
    vm, model = start_modelled(store, scratch, "--ram", ram)
    model.scatter(vm, 500, 1)
    assert_sharing_is_refused(store, vm, name)
    model.scatter(vm, 500, 2)
    model.check(vm)

    release(fifo)
    assert_sharing_works(vm, model)


def test_a_vmm_that_keeps_its_flattened_base_gets_no_relatives(store, scratch):
    fifo = start_daemon_whose_vmms_keep(store, scratch, "ram.new", "descriptor")
    vm, model = start_modelled(store, scratch, "--ram", "borrowed")
    elder, elders_model = vm.fork(), model.copy()
    model.scatter(vm, 500, 1)
    vm.call("vm.update", ram="own")
    assert_sharing_is_refused(store, vm, "ram")
    elders_model.check(elder)

    release(fifo)
    assert_sharing_works(vm, model)


def test_a_vmm_is_handed_nothing_writable_that_a_relative_maps(store, scratch):
    parent, model = start_modelled(store, scratch)
    child = parent.fork("--ram", "borrowed")
    model.scatter(child, 500, 1)
    for vm in (parent, child, child.fork()):
        assert {mapping["access"] for mapping in vm.mappings()} == {"rw-p"}
        held = {path.stat().st_ino for path in Path(f"/proc/{vm.pid}/fd").iterdir()}
        assert held.isdisjoint(mapping["inode"] for mapping in vm.mappings())


def test_own_copies_are_out_of_a_writers_reach(store, scratch):
    vm, model = start_modelled(store, scratch)
    model.scatter(vm, 500, 1)
    with (vm.directory / "ram").open("r+b", buffering=0) as writer:
        child = vm.fork("--ram", "own")
        vm.do("snapshot", "point")
        writer.seek(model.ram.start)
        writer.write(b"\xff" * MIB)
    assert vm.number(f"peek {model.ram.start}") == (1 << 64) - 1
    for each in (child, vm.restore("point")):
        model.copy().check(each)


def test_a_snapshot_with_a_writer_is_not_restored(store, probe):
    probe.do("snapshot", "point")
    with store.unchanged(), (store.path / "snapshots/point/ram").open("r+b"):
        store.refuses("run", "-d", "--from", "point", saying=["point", "open for writing"])
    assert store.run("--from", "point", kind=Probe).count() == 1
