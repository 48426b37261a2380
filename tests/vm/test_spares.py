"""VMMs that are started ahead of need: whatever one has mapped, its VM gets the right RAM."""

import itertools
import socket
import time
from pathlib import Path

import pytest
from harness import KIB, MIB, is_alive, private_memory, read_proc, run, wait_for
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
        # A new daemon has no spare that suits the second better.
        store.vmctl("daemon", "stop")
        store.vmctl("daemon", "start")
        before = restore(store, first)
        pid = await_spare_like(before)

        after = restore(store, second)
        assert after.pid == pid
        assert mapped_inodes(store, pid) == files_of(after)
        models[second].copy().check(after)
        for each in (before, after):
            each.call("vm.remove", force=True)


@pytest.mark.probe
def test_it_lets_go_of_ram_that_has_been_removed(store, probe):
    child = probe.fork("--ram", "borrowed")
    await_spare_like(child)
    store.clear()
    wait_for(lambda: not store.processes(["vmfork-spare"]), "it to let go", 20)


@pytest.mark.probe
def test_parents_of_several_sizes_in_turn_each_find_one(store):
    parents = [start_probe(store, "--ram", "borrowed", memory=f"{size}M") for size in (32, 48, 64)]
    waiting = [await_spare_like(parent.fork()) for parent in parents]
    assert [parent.fork().pid for parent in parents] == waiting


def links():
    return {name for _, name in socket.if_nameindex() if name.startswith("vmf")}


@pytest.mark.probe
@pytest.mark.weight(2)
@pytest.mark.parametrize("source", ["own", "borrowed", "snapshot"])
def test_prewarm_makes_a_vmm_and_a_network_for_each_clone_and_no_more(store, scratch, source):
    run("vmforkd", "--detach", "--no-spares", env=store.env)
    mode = ("--ram", "borrowed") if source == "borrowed" else ()
    parent, model = start_modelled(store, scratch, "--network", "nat", *mode)
    model.scatter(parent, 300, 1)
    parent.do("snapshot", "point")
    name = "point" if source == "snapshot" else parent.id
    saved = model.copy()

    assert store.vmctl("prewarm", "-n", 6, name).out == name
    ready, made = spares(store), links()
    assert (len(ready), len(made)) == (6, 7)
    assert start_probe(store, "--network", "none").pid not in ready

    model.scatter(parent, 300, 2)
    if source == "snapshot":
        clones, model = [restore(store, "point") for _ in range(6)], saved
    else:
        clones = parent.fork_many(6)
    assert ({clone.pid for clone in clones}, links()) == (ready, made)
    for clone in clones:
        model.copy().check(clone)
    time.sleep(PAUSE)
    assert not store.processes(["vmfork-spare"]) and not spares(store)


@pytest.mark.probe
@pytest.mark.weight(2)
def test_prewarmed_vmms_go_when_asked_with_their_source_and_with_the_daemon(store):
    run("vmforkd", "--detach", "--no-spares", env=store.env)
    vm = start_probe(store, "--name", "web", "--network", "nat")
    vm.do("snapshot", "point")

    def await_left(count):
        wait_for(lambda: len(spares(store)) == count == len(links()) - 1, f"{count} to be left")

    assert store.json("prewarm", "web", "-n", 3) == {"ready": 3}
    store.vmctl("prewarm", "point")
    await_left(4)
    store.vmctl("prewarm", "web", "-n", 2)
    await_left(3)
    store.vmctl("rmsnapshot", "point")
    await_left(2)
    assert store.json("prewarm", "web", "-n", 0) == {"ready": 0}
    await_left(0)

    store.vmctl("prewarm", "web", "-n", 2)
    ready = spares(store)
    store.vmctl("daemon", "stop")
    assert len(ready) == 2 and not any(map(is_alive, ready))


@pytest.mark.probe
def test_a_prewarm_that_cannot_be_done_says_why_and_keeps_nothing(store):
    store.env["VMFORK_SUBNET"] = "10.214.0.0/29"
    run("vmforkd", "--detach", "--no-spares", env=store.env)
    vm = start_probe(store, "--network", "nat")
    store.refuses("prewarm", "absent", saying=["no such VM or snapshot: absent"])
    store.refuses("prewarm", vm, "-n", 2000, saying=["count", 1024])
    store.refuses("prewarm", vm, "-n", 10, saying=["cannot prewarm", "addresses"])
    wait_for(lambda: len(links()) == 1, "its networks to go")
    vm.do("stop")
    store.refuses("prewarm", vm, saying=["stopped"])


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

    # The snapshot keeps the sample for a daemon that has no spare, and it is only a hint.
    touched = store.path / "snapshots/point/touched"
    for hint in touched.read_bytes(), b"cut short":
        touched.write_bytes(hint)
        store.vmctl("daemon", "stop")
        assert vm.restore("point").sh("md5sum /run/noise") == digest
