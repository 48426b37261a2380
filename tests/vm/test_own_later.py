"""A plain fork borrows. A lone branch that lives on, and its parent, then get own RAM."""

import itertools
import os
import random
import time

import pytest
from clients import DEADLINE
from crash import announce_seed
from harness import LONG, MIB, kill, run, store_on, wait_for
from model import start_modelled
from owning import Branch, is_own
from probe import Probe, assert_load_is_intact, start_load, start_probe
from test_borrowed import inodes, private_bytes, ram_of
from test_full_store import fill

pytestmark = [pytest.mark.probe, pytest.mark.weight(2), pytest.mark.timeout(7200 if LONG else 600)]


@pytest.fixture
def store(request, scratch):
    with store_on(getattr(request, "param", "xfs"), scratch, "600M") as store:
        yield store


def await_own(*vms):
    for vm in vms:
        wait_for(lambda vm=vm: is_own(vm) and not vm.inspect()["operation"], f"{vm} to become own")
        assert (ram_of(vm), vm.inspect()["becomes_own"]) == (["own"], False)
        assert not {"becomes-own", "layers", "layer-0", "ram.new"} & set(os.listdir(vm.directory))


def becomes_own(*vms):
    return [vm.inspect()["becomes_own"] for vm in vms]


@pytest.mark.parametrize("store", ["xfs", "btrfs"], indirect=True)
def test_a_parent_and_its_lone_child_borrow_and_then_become_own_under_load(store):
    store.env["VMFORK_OWN_AFTER"] = "300ms"
    parent = start_probe(store)
    start_load(parent)
    for _ in range(10 if LONG else 2):
        report = store.json("fork", parent)
        assert (report["ram"], report["parent_ram"]) == ("borrowed", "borrowed")
        child = Probe(store, report["children"][0])
        await_own(parent, child)
        assert inodes(parent).isdisjoint(inodes(child))
        for vm in (parent, child):
            assert private_bytes(vm) == 0
            assert_load_is_intact(vm)
        child.remove()


def test_a_copy_that_follows_the_change_at_once_has_the_writes_made_during_it(store):
    vm = start_probe(store, "--ram", "borrowed", memory="256M")
    start_load(vm)
    for _ in range(3):
        vm.call("vm.update", ram="own")
        time.sleep(0.01)
        [child] = vm.call("vm.fork", ram="own")["children"]
        assert private_bytes(vm) == 0
        assert_load_is_intact(Probe(store, child))
        vm.call("vm.update", ram="borrowed")
        store.vmctl("rm", "-f", child)
    assert_load_is_intact(vm)


def test_what_was_in_the_page_cache_is_there_afterwards(store):
    store.env["VMFORK_OWN_AFTER"] = "300ms"
    parent = start_probe(store, memory="96M")
    parent.tell("fill 64 0")
    [child] = parent.children()
    await_own(parent, child)
    for vm in (parent, child):
        assert int(run("fincore", "-bno", "RES", vm.directory / "ram").out) >= 64 * MIB


def test_it_waits_until_the_whole_family_has_gone_without_a_fork(store):
    store.env["VMFORK_OWN_AFTER"] = "2s"
    root = start_probe(store)
    began = time.monotonic()
    [child] = root.children()
    forks = [began]
    while not is_own(root):
        if len(forks) < 6:
            time.sleep(0.5)
            forks.append(time.monotonic())
            child.children()[0].call("vm.remove", force=True)
        assert time.monotonic() < began + DEADLINE
        time.sleep(0.01)
    times = [*forks, time.monotonic()]
    assert max(later - earlier for earlier, later in itertools.pairwise(times)) >= 2
    await_own(root, child)


def test_who_becomes_own_and_what_keeps_or_ends_that(store):
    store.env["VMFORK_OWN_AFTER"] = "1h"
    parent = start_probe(store)
    child = parent.fork()
    grandchild, direct = child.fork(), child.fork("--ram", "own")
    assert becomes_own(parent, child, grandchild, direct) == [True, True, True, False]
    assert ram_of(direct) == ["own"]

    child.do("snapshot", "point")
    for command in (["hibernate"], ["wake"], ["rollback", "point"], ["pause"]):
        child.do(*command)
        store.vmctl("daemon", "stop")
        assert becomes_own(child) == [True], command
    assert becomes_own(child.restore("point")) == [False]

    assert becomes_own(*parent.fork_many(2), parent, parent.fork()) == [False] * 4
    assert becomes_own(grandchild.fork("--ram", "borrowed"), grandchild) == [False] * 2
    kept, stopped = child.fork(), child.fork()
    kept.do("update", "--ram", "borrowed")
    stopped.do("stop")
    store.vmctl("daemon", "stop")

    store.env["VMFORK_OWN_AFTER"] = "0"
    store.vmctl("daemon", "start")
    await_own(child)
    assert child.state == "paused"
    assert becomes_own(kept, stopped) == [False] * 2
    assert ram_of(parent, grandchild, kept) == ["borrowed"] * 3


def test_it_waits_for_a_store_that_has_room_for_all_its_ram(store, scratch):
    store.env["VMFORK_OWN_AFTER"] = "0"
    vm, model = start_modelled(store, scratch)
    model.scatter(vm, 1000, 1)
    ballast = fill(store, leaving=170 * MIB)
    vm.fork().remove()
    time.sleep(0.5)
    assert (becomes_own(vm), vm.state) == ([True], "running")
    ballast.unlink()
    await_own(vm)
    model.check(vm)


def test_a_bad_time_is_refused(store):
    refusal = run("vmforkd", "--detach", "--own-after", "soon", env=store.env, status=1)
    assert '--own-after: "soon"' in refusal.err


def fork(branch):
    [child] = branch.interrupt("vm.fork")["children"]
    return [Probe(branch.store, child), branch.vm]


def snapshot(branch):
    branch.interrupt("vm.snapshot", name="point")
    branch.model.copy().check(branch.vm.restore("point"))
    return [branch.vm]


def hibernation(branch):
    assert branch.interrupt("vm.hibernate")["state"] == "hibernated"
    branch.vm.call("vm.wake")
    return [branch.vm]


def removal(branch):
    branch.interrupt("vm.remove", force=True)
    return []


def full_store(branch):
    ballast = fill(branch.store)
    branch.daemon.shared.hold_at = 0
    wait_for(lambda: branch.vm.inspect()["awaits_room"], "it to pause")
    ballast.unlink()
    wait_for(lambda: branch.vm.state == "running", "it to resume")
    return [branch.vm]


def daemons_death(branch):
    kill(branch.daemon.pid)
    branch.daemon.shared.hold_at = 0
    branch.daemon.start("--own-after", "0")
    return [branch.vm]


def vmms_death(branch):
    kill(branch.vm.pid)
    branch.daemon.shared.hold_at = 0
    assert branch.vm.call("vm.wait")["state"] == "failed"
    assert not {"becomes-own", "ram", "ram.new"} & set(os.listdir(branch.vm.directory))
    return []


@pytest.mark.weight(4)
@pytest.mark.parametrize(
    "event", [fork, snapshot, hibernation, removal, full_store, daemons_death, vmms_death]
)
def test_whatever_arrives_at_any_step_every_guest_is_intact(store, scratch, event):
    """Each event returns the VMs that are to become own. The short form takes two of the steps."""
    generator = random.Random(f"{announce_seed()} {event.__name__}")
    branch = Branch(store, scratch)
    used, count = store.used(), branch.count_steps()
    assert count > 10

    for step in range(1, count + 1) if LONG else generator.sample(range(1, count + 1), 2):
        print(f"at step {step} of {count}")
        with branch.held(step):
            vms = event(branch)
        for vm in vms:
            await_own(vm)
            model = branch.model.copy()
            model.scatter(vm, 300, 3)
            model.check(vm)
            model.check(vm.fork("--ram", "borrowed"))
        branch.check_relatives(store)
        store.clear()
        branch.restart("1h")
    store.wait_until_empty(used)
