"""No RAM is shared while anything can still write to it."""

from pathlib import Path

import pytest
from harness import MIB
from hostile import Deed, order, start_daemon_of_hostile_vmms
from model import start_modelled
from probe import Probe

pytestmark = [pytest.mark.probe, pytest.mark.weight(1)]

either_greed = pytest.mark.parametrize("greed", [Deed.KEEP_DESCRIPTOR, Deed.KEEP_MAPPING])


def assert_sharing_is_refused(store, vm, name):
    saying = [vm, f"its {name} file", "open for writing"]
    with store.unchanged():
        store.refuses("fork", "-n", 2, "--ram", "borrowed", vm, saying=saying)
        store.refuses("snapshot", vm, "point", saying=saying)


def assert_sharing_works(vm, model):
    vm.do("snapshot", "point")
    for each in (*vm.fork_many(2), vm.restore("point"), vm):
        model.copy().check(each)


@either_greed
def test_a_vmm_that_keeps_its_layer_writable_gets_no_relatives(store, scratch, greed):
    start_daemon_of_hostile_vmms(store, scratch)
    vm, model = start_modelled(store, scratch, "--ram", "borrowed")
    order(vm, greed)
    model.scatter(vm, 500, 1)
    assert_sharing_is_refused(store, vm, "layer-0")
    model.scatter(vm, 500, 2)
    model.check(vm)

    order(vm, Deed.BEHAVE)
    assert_sharing_works(vm, model)


@either_greed
def test_a_vmm_that_keeps_its_own_ram_writable_gets_no_relatives(store, scratch, greed):
    start_daemon_of_hostile_vmms(store, scratch)
    vm, model = start_modelled(store, scratch, "--ram", "borrowed")
    elder, elders_model = vm.fork("--ram", "own"), model.copy()
    order(vm, greed)
    model.scatter(vm, 500, 1)
    vm.call("vm.update", ram="own")
    assert_sharing_is_refused(store, vm, "ram")
    model.scatter(vm, 500, 2)
    model.check(vm)
    elders_model.check(elder)

    order(vm, Deed.BEHAVE)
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
