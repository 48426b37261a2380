"""What vmctl stats says that VMs cost."""

import pytest
from harness import MIB, wait_for
from probe import start_probe

pytestmark = [pytest.mark.probe, pytest.mark.weight(0.5)]


def stats(vm):
    (only,) = vm.store.json("stats", vm)
    return only


def test_memory_is_private_until_it_is_frozen_and_again_once_it_is_written(store):
    parent = start_probe(store, memory="128M")
    parent.tell("fill 64 1")
    own = stats(parent)
    assert (own["ram"], own["memory_shared"], own["store_shared"]) == ("own", 0, 0)
    assert own["memory_private"] >= 64 * MIB <= own["store_private"]

    child = parent.fork("--ram", "borrowed")
    child.tell("verify")
    read = stats(child)
    assert read["memory_shared"] >= 64 * MIB <= read["store_shared"]
    assert read["memory_private"] < 4 * MIB > read["store_private"]

    child.tell("fill 32 2")
    assert 32 * MIB <= stats(child)["memory_private"] < 40 * MIB


def test_cpu_time_grows_only_while_the_guest_works(probe):
    probe.tell("watch")
    busy = wait_for(lambda: (now := stats(probe))["cpu_percent"] > 5 and now, "CPU to be used")
    probe.do("pause")
    paused = stats(probe)
    assert paused["cpu_ms"] >= busy["cpu_ms"] > 0
    assert paused["cpu_percent"] < 1


def test_live_vms_are_shown_unless_others_are_named(store, probe):
    child = probe.fork("--name", "second")
    child.do("stop")
    heading, row = store.vmctl("stats", "--no-stream").out.split("\n")
    assert len(heading.split()) == len(row.split())
    assert row.split()[:2] == [probe.id, "first"]

    named = store.json("stats", "second", "first")
    assert [each["name"] for each in named] == ["second", "first"]
    assert (named[0]["memory_private"], named[0]["cpu_ms"]) == (0, 0)
    store.refuses("stats", "first", "absent", saying=["absent"])
