"""VMMs that are started ahead of need: whatever one has mapped, its VM gets the right RAM."""

import itertools
import time
from pathlib import Path

import pytest
from harness import KIB, MIB, private_memory, read_proc, wait_for
from model import start_modelled
from probe import Probe, start_probe

# Time enough for the daemon to make a spare.
PAUSE = 0.3


def spares(store):
    """Their pids, or none while any is still being made."""
    daemon = store.call("version")["pid"]
    lists = map(read_proc, Path(f"/proc/{daemon}/task").glob("*/children"))
    pids = map(int, " ".join(lists).split())
    found = {pid for pid in pids if read_proc(f"/proc/{pid}/comm") == "vmfork-spare\n"}
    is_ready = f"\nvmfork_spare_vmms {len(found)}\n" in store.call("metrics")["text"]
    return found if is_ready else set()


def mapped_inodes(store, pid):
    lines = read_proc(f"/proc/{pid}/maps").splitlines()
    return {int(line.split()[4]) for line in lines if f" {store.path}/" in line}


def files_of(vm):
    return {path.stat().st_ino for path in (vm.directory / "ram", *vm.layers())}


def await_spare_like(vm):
    """Returns its pid."""
    store = vm.store

    def find():
        return [pid for pid in spares(store) if mapped_inodes(store, pid) == files_of(vm)]

    return wait_for(find, "a spare that has mapped its RAM")[0]


def restore(store, name, **params):
    return Probe(store, store.call("vm.run", **{"from": name}, **params)["id"])


@pytest.mark.probe
@pytest.mark.weight(6)
def test_one_that_has_mapped_any_relative_or_a_stranger_serves_any_other(store, scratch):
    models = {}

    def save(name, vm, model, seed):
        model.scatter(vm, 300, seed)
        vm.call("vm.snapshot", name=name)
        models[name] = model.copy()

    vm, model = start_modelled(store, scratch, "--ram", "borrowed", "--network", "none")
    save("old", vm, model, 1)
    save("new", vm, model, 2)
    save("cousin", restore(store, "old"), models["old"].copy(), 3)
    save("stranger", *start_modelled(store, scratch, "--network", "none"), 4)

    for first, second in itertools.permutations(models, 2):
        before = restore(store, first)
        pid = await_spare_like(before)

        after = restore(store, second)
        assert after.pid == pid
        assert mapped_inodes(store, pid) == files_of(after)
        models[second].copy().check(after)
        await_spare_like(after)
        for each in (before, after):
            each.call("vm.remove", force=True)


@pytest.mark.probe
def test_it_lets_go_of_ram_that_has_been_removed(store, probe):
    child = probe.fork("--ram", "borrowed")
    await_spare_like(child)
    store.clear()
    wait_for(lambda: not store.processes(["vmfork-spare"]), "it to let go", 20)


@pytest.mark.probe
@pytest.mark.weight(2)
def test_a_fan_out_that_is_repeated_finds_a_vmm_for_each_child(store):
    parent = start_probe(store)
    parent.children(count=6)
    time.sleep(PAUSE)
    assert len(wait_for(lambda: spares(store), "a spare")) == 1

    parent.children(count=6)
    ready = wait_for(lambda: len(pids := spares(store)) == 6 and pids, "six spares")
    children = parent.children(count=6)
    assert {child.pid for child in children} == ready
    assert [child.count() for child in children] == [1] * 6

    store.vmctl("daemon", "stop")
    wait_for(lambda: not store.processes(["vmfork-spare"]), "the spares to go with the daemon")


@pytest.mark.probe
def test_a_sleeper_has_one_waiting_even_under_a_new_daemon(store, probe):
    probe.do("hibernate")
    store.vmctl("daemon", "stop")
    store.vmctl("daemon", "start")
    (pid,) = wait_for(lambda: spares(store), "a spare")
    assert (probe.count(), probe.pid) == (1, pid)


@pytest.mark.weight(4)
def test_it_copies_ahead_what_linux_writes_as_it_starts(store, busybox):
    vm = store.boot(busybox)
    digest = vm.sh("head -c 1000000 /dev/urandom >/run/noise; md5sum /run/noise")
    vm.do("snapshot", "point")

    def is_primed():
        clone = vm.restore("point")
        assert clone.sh("md5sum /run/noise; echo spoiled >/run/noise") == digest
        time.sleep(PAUSE)
        pid = await_spare_like(clone)
        return private_memory(pid) > 512 * KIB and pid

    pid = wait_for(is_primed, "a spare with pages of its own")
    assert private_memory(pid) < 5 * MIB
    clone = vm.restore("point")
    assert (clone.pid, clone.sh("md5sum /run/noise")) == (pid, digest)
