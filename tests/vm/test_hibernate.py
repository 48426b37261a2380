"""Hibernation of the probe guest, whose RAM can be checked whole."""

import random
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from clients import Connection
from harness import LONG, MIB, immutable, is_alive, kill, run, wait_for
from networks import address_of, connect, published
from probe import assert_load_is_intact, start_load, start_probe

pytestmark = pytest.mark.probe

both_modes = pytest.mark.parametrize("ram", ["own", "borrowed"])


def cached_bytes(vm):
    files = [vm.directory / "ram", *vm.layers()]
    return sum(map(int, run("fincore", "-bno", "RES", *files).out.split()))


def send_packet(address):
    with connect(address, socket.SOCK_DGRAM) as client:
        client.send(b"wake")


def wait_for_state(vm, state):
    wait_for(lambda: vm.call("vm.inspect")["state"] == state, f"{vm} to be {state}")


@both_modes
def test_it_costs_no_process_and_no_ram_and_goes_on(store, ram):
    vm = start_probe(store, "--ram", ram)
    start_load(vm)
    for cycle in range(100 if LONG else 20):
        pid = vm.pid
        vm.do("hibernate")
        described = vm.inspect()
        assert (described["state"], described["pid"], described["ram"]) == ("hibernated", None, ram)
        assert not is_alive(pid)
        # Linux skips pages that are busy, such as those of a readahead that is under way.
        assert cached_bytes(vm) <= 4 * MIB
        assert vm.id in store.vmctl("ps", "-q").out
        vm.do("wake")
        assert vm.count() == cycle + 1
    assert_load_is_intact(vm)


@both_modes
def test_only_what_is_dirty_is_written(store, ram):
    def written():
        """By the daemon and the VMMs that it has reaped."""
        with open(f"/proc/{store.daemon_pid()}/io") as io:
            return int(dict(line.split(": ") for line in io)["write_bytes"])

    vm = start_probe(store, "--ram", ram, memory="256M")
    vm.tell("fill 128 1")
    vm.do("hibernate")
    before = written()
    assert before >= 128 * MIB
    vm.tell("write 1 2")
    vm.do("hibernate")
    assert written() - before < 32 * MIB
    vm.tell("verify")


@both_modes
@pytest.mark.parametrize("child_ram", ["own", "borrowed"])
def test_it_is_forked_and_snapshotted_without_waking(store, ram, child_ram):
    vm = start_probe(store, "--ram", ram)
    start_load(vm)
    vm.count()
    vm.do("hibernate")
    vm.do("snapshot", "asleep")
    clones = [*vm.fork_many(2, "--ram", child_ram), vm.restore("asleep")]
    assert vm.state == "hibernated"
    store.vmctl("daemon", "stop")
    store.vmctl("daemon", "start")
    for each in (*clones, vm, *clones[:1]):
        assert_load_is_intact(each)
    assert [each.count() for each in (vm, *clones)] == [2] * 4


def test_other_commands_treat_it_as_a_vm_that_has_not_stopped(probe):
    store = probe.store
    probe.do("snapshot", "start")
    waiter = store.spawn("wait", probe)
    for command in ("wake", "resume", "start"):
        probe.do("hibernate")
        probe.do("hibernate")
        store.refuses("rm", probe, saying=["hibernated", "-f"])
        store.refuses("pause", probe, saying=["hibernated"])
        store.refuses("exec", probe, "true", saying=["no agent"])
        assert store.vmctl("ps", "-q", "--filter", "state=hibernated").out == probe.id
        assert [each["memory_private"] for each in store.json("stats")] == [0]
        probe.do(command)
        assert probe.state == "running"
        probe.count()

    probe.do("hibernate")
    probe.do("rollback", "start")
    assert (probe.state, probe.count()) == ("running", 1)
    probe.do("hibernate")
    probe.do("update", "--ram", "borrowed")
    probe.do("hibernate")
    assert waiter.process.poll() is None
    probe.do("stop")
    assert waiter.finish() == b"0\n"
    store.refuses("wake", probe, saying=["stopped"])
    store.refuses("hibernate", probe, saying=["stopped"])


def test_removing_it_leaves_nothing(store):
    with store.unchanged():
        vm = start_probe(store, "--network", "nat")
        vm.do("hibernate")
        waiter = store.spawn("wait", vm)
        vm.remove()
        waiter.wait()


def test_a_failure_loses_nothing(probe):
    start_load(probe)
    with immutable(probe.directory):
        probe.store.refuses("hibernate", probe, saying=["cannot hibernate first"])
    assert_load_is_intact(probe)

    probe.do("hibernate")
    state = probe.directory / "state"
    whole = state.read_bytes()
    state.write_bytes(whole[:-1])
    probe.store.refuses("wake", probe, saying=["cannot wake first", "state"])
    assert probe.state == "hibernated"
    state.write_bytes(whole)
    assert_load_is_intact(probe)


def test_one_that_cannot_wake_can_be_stopped_and_started(probe):
    probe.do("hibernate")
    (probe.directory / "state").write_bytes(b"")
    assert "without a clean shutdown" in probe.do("stop").err
    probe.do("start")
    kill(probe.store.daemon_pid())
    assert (probe.state, probe.count()) == ("running", 1)


@both_modes
def test_a_daemon_killed_at_any_moment_leaves_it_running_or_hibernated(store, ram):
    draw = random.Random(4)
    vm = start_probe(store, "--ram", ram, "--network", "nat")
    start_load(vm, 8)
    took = {}
    for method in ("vm.hibernate", "vm.wake"):
        start = time.monotonic()
        vm.call(method)
        took[method] = time.monotonic() - start

    for cycle in range(200 if LONG else 30):
        method = draw.choice(list(took))
        pid = store.daemon_pid()
        if method == "vm.wake":
            vm.call("vm.hibernate")
        with Connection(store.socket) as connection:
            connection.send(method, vm=vm.id)
            time.sleep(draw.random() * took[method])
            kill(pid)
        assert vm.state in ("running", "hibernated"), method
        assert vm.inspect()["ip"]
        assert vm.count() == cycle + 1
        assert_load_is_intact(vm)
    wait_for(lambda: len(store.processes(["vmfork-vmm"])) == 1, "every other VMM to go")


def test_many_at_once_cause_one_wake(store):
    vm = start_probe(store, "-p", "0:7/udp")
    address = published(vm, 7)
    vm.do("hibernate")
    barrier = threading.Barrier(8)

    def wake(_):
        barrier.wait()
        send_packet(address)
        return vm.call("vm.wake")["pid"]

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(wake, range(8)))) == 1


def test_a_packet_does_not_wake_what_was_paused(store):
    paused, other = start_probe(store, "--network", "nat"), start_probe(store, "--network", "nat")
    paused.do("pause")
    store.vmctl("daemon", "stop", "--hibernate")
    assert not store.processes()
    for vm in (paused, other):
        send_packet(address_of(vm, 7))
    wait_for_state(other, "running")
    assert paused.state == "hibernated"


def test_a_console_or_a_busy_cpu_is_not_idle(store):
    vm = start_probe(store)
    with Connection(store.socket) as connection:
        connection.open("vm.console", vm=vm.id)
        vm.do("update", "--idle-timeout", "300ms")
        time.sleep(1.5)
        assert vm.state == "running"
    wait_for_state(vm, "hibernated")

    vm.tell("watch")
    time.sleep(1.5)
    assert vm.state == "running"
    vm.number("stall")
    wait_for_state(vm, "hibernated")

    wait_for_state(vm.fork(), "hibernated")
    never = vm.fork("--idle-timeout", "0")
    vm.do("update", "--idle-timeout", "0")
    vm.do("wake")
    time.sleep(1.5)
    assert (vm.state, never.state) == ("running", "running")
