"""What is new in a clone by the time of its first exec: randomness, clock, name and hooks."""

import re
import time

import pytest
from checks import CLOCK_TOLERANCE, assert_clock_is_right, assert_kernel_log_is_clean
from harness import LONG, WAYS_TO_CLONE

FIRST_RANDOM_BYTES = "head -c 16 /dev/urandom | xxd -p"
RESEEDED = "dmesg | grep -q 'crng reseeded due to virtual machine fork'"


def identity(vm):
    return dict(re.findall(r"(\w+)=(.*)", vm.sh("cat /run/vmfork/identity")))


def add_hook(vm, name, script):
    path = f"/etc/vmfork/on-fork.d/{name}"
    install = f"mkdir -p /etc/vmfork/on-fork.d; cat >{path}; chmod +x {path}"
    vm.sh(install, stdin=f"#!/bin/sh\n{script}\n".encode())


@pytest.mark.weight(2)
def test_the_first_random_bytes_differ_in_all_clones(guest):
    guest.do("snapshot", "seed")
    family = [guest, *guest.fork_many(3), guest.restore("seed"), guest.restore("seed")]
    assert len({vm.sh(FIRST_RANDOM_BYTES) for vm in family}) == len(family)


def test_the_random_bytes_differ_after_each_rollback(guest):
    vm = guest.fork()
    vm.do("snapshot", "seed")
    draws = set()
    for _ in range(3):
        vm.do("rollback", "seed")
        draws.add(vm.sh(FIRST_RANDOM_BYTES))
    assert len(draws) == 3


@pytest.mark.parametrize("how", ["fork", "restore"])
def test_vmgenid_tells_the_kernel_of_the_clone_alone(guest, how):
    guest.clone(how).wait_until(RESEEDED)
    guest.sh(RESEEDED, status=1)


@pytest.mark.weight(0.1)
def test_the_clock_is_right_after_boot(guest):
    assert_clock_is_right(guest)


@pytest.mark.parametrize("how", WAYS_TO_CLONE)
def test_a_clones_very_first_date_matches_the_host(guest, how):
    vm = guest.fork()
    # Stands for a snapshot that has lain for years.
    vm.exec("date", "-s", "@1000000000")
    clone = vm.clone(how)
    assert_clock_is_right(clone)
    assert_kernel_log_is_clean(clone)


@pytest.mark.weight(3)
def test_the_clock_is_right_after_a_long_pause(guest):
    child = guest.fork("--paused")
    guest.do("pause")
    # The passing of time is the thing tested. Linux reports a soft lockup after 20 s.
    time.sleep(30 if LONG else 2 * CLOCK_TOLERANCE)
    for vm in (guest, child):
        vm.do("resume")
        assert_clock_is_right(vm)
        assert_kernel_log_is_clean(vm)


def test_each_child_knows_its_name_its_parent_and_its_index(guest):
    before = identity(guest)
    children = guest.fork_many(2, "--name", "web")
    assert [child.exec("hostname").out for child in children] == ["web-1", "web-2"]
    for index, child in enumerate(children, 1):
        found = identity(child)
        assert (found["id"], found["parent"], found["index"]) == (child.id, guest.id, str(index))
    assert identity(guest) == before
    assert guest.exec("hostname").out == before["id"] == guest.id


def test_a_child_that_starts_paused_has_its_identity_once_resumed(guest):
    child = guest.fork("--paused")
    grandchild = child.fork()
    child.do("resume")
    assert identity(child)["id"] == child.id
    assert identity(grandchild)["id"] == grandchild.id


def test_a_paused_parent_stays_paused_and_its_child_runs(guest):
    guest.do("pause")
    assert identity(guest.fork())["parent"] == guest.id
    assert guest.state == "paused"
    guest.do("resume")


@pytest.mark.weight(2)
def test_hooks_finish_in_order_before_the_first_exec_and_only_in_the_clone(guest):
    parent = guest.fork()
    parent.sh("touch /run/hooks")
    add_hook(parent, "20-second", "echo second >>/run/hooks")
    add_hook(parent, "10-first", "sleep 0.5; hostname >>/run/hooks")
    for how in ("fork", "restore"):
        clone = parent.clone(how)
        assert clone.sh("cat /run/hooks").split() == [clone.id, "second"]
    assert parent.sh("cat /run/hooks") == ""


def test_a_failing_hook_is_logged_and_stops_neither_the_fork_nor_later_hooks(guest):
    parent = guest.fork()
    add_hook(parent, "10-broken", "exit 3")
    add_hook(parent, "20-sound", "echo ran >/run/hooks")
    child = parent.fork()
    assert child.sh("cat /run/hooks") == "ran"
    guest.store.spawn("logs", "-f", child).expect("10-broken")


def test_no_process_is_disturbed_by_a_fork(guest):
    parent = guest.fork()
    traps = "for s in HUP INT TERM USR1 USR2 CONT; do trap 'echo signal >>/run/seen' $s; done"
    watcher = f"{traps}; echo $$ >>/run/seen; while :; do sleep 9999 & wait $!; done"
    parent.detach("sh", "-c", watcher)
    parent.wait_until("[ -s /run/seen ]")
    attached = int(parent.spawn("echo $$; exec sleep 9999").expect(r"\d+\n")[0])
    detached = parent.sh("cat /run/seen")

    for vm in (parent.fork(), parent):
        assert vm.sh(f"kill -0 {attached}; kill -0 {detached}; cat /run/seen") == detached
