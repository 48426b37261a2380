"""Many clients at once, on the same few VMs. tests/races runs this under ThreadSanitizer."""

import contextlib
import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from clients import DEADLINE, Connection, Stream
from harness import LONG, MIB, wait_for
from model import RAM_DATA, start_modelled
from probe import start_probe

pytestmark = pytest.mark.weight(3)

CLIENTS = 6
CALLS = 400 if LONG else 40
ROUNDS = 100 if LONG else 10
NOT_FOUND, TAKEN, WRONG_STATE, ENDED, CANCELLED = 1, 2, 3, 10, 15
LOOKS = ("vm.inspect", "vm.list", "metrics")
CHANGES = ("vm.fork", "vm.pause", "vm.resume", "vm.hibernate", "vm.wake", "vm.stop", "vm.start")


def choose_call(generator, vm):
    snapshot = f"point-{generator.randrange(3)}"
    ram = generator.choice(("own", "borrowed"))
    on_vm = {
        "vm.fork": {"ram": ram, "count": 2, "network": generator.choice(("nat", "none"))},
        "vm.pause": {},
        "vm.resume": {},
        "vm.hibernate": {},
        "vm.wake": {},
        "vm.inspect": {},
        "vm.update": {"ram": ram, "idle_timeout_ms": generator.choice((0, 50))},
        "vm.snapshot": {"name": snapshot},
        "vm.rollback": {"snapshot": snapshot},
    }
    calls = {method: params | {"vm": vm} for method, params in on_vm.items()} | {
        "vm.run": {"from": snapshot},
        "snapshot.remove": {"name": snapshot},
        "snapshot.list": {},
        "vm.list": {},
        "vm.stats": {},
        "metrics": {},
    }
    return generator.choice(list(calls.items()))


def attempt(connection, method, params, errors):
    """Returns whether a call worked, as it must unless it has one of `errors`. Keeps no new VM."""
    connection.send(method, **params)
    reply = connection.receive()
    if "error" in reply:
        assert reply["error"]["code"] in errors, (method, reply)
        return False
    result = reply["result"]
    for made in [result["id"]] if method == "vm.run" else result.get("children", ()):
        connection.call("vm.remove", vm=made, force=True)
    return True


def act(store, vms, seed):
    generator = random.Random(seed)
    with Connection(store.socket) as connection:
        for _ in range(CALLS):
            method, params = choose_call(generator, generator.choice(vms).id)
            attempt(connection, method, params, (NOT_FOUND, TAKEN, WRONG_STATE))


def caller(vm, methods, errors):
    """Returns a function that calls one of `methods` at random."""

    def call(generator):
        method = generator.choice(methods)
        params = {} if method in ("vm.list", "metrics") else {"vm": vm.id}
        with Connection(vm.store.socket) as connection:
            attempt(connection, method, params, errors)

    return call


@contextlib.contextmanager
def meanwhile(*actions, pause=0.005):
    """A thread for each action repeats it until the block ends. It is given a random generator."""
    done = threading.Event()

    def repeat(action, seed):
        generator = random.Random(seed)
        action(generator)
        while not done.wait(pause):
            action(generator)

    with ThreadPoolExecutor(len(actions)) as pool:
        results = pool.map(repeat, actions, itertools.count())
        try:
            yield
        finally:
            done.set()
        list(results)


def all_at_once(action, count=3):
    barrier = threading.Barrier(count)

    def act_with_others(_):
        barrier.wait(DEADLINE)
        return action()

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(act_with_others, range(count)))


def remove_all_at_once(vm):
    def remove():
        with Connection(vm.store.socket) as connection:
            removed = attempt(connection, "vm.remove", {"vm": vm.id, "force": True}, [NOT_FOUND])
            assert connection.error("vm.inspect", vm=vm.id)["code"] == NOT_FOUND
            return removed

    assert any(all_at_once(remove))


def await_restart(vm, count):
    def has_restarted():
        described = vm.call("vm.inspect")
        return (described["restart_count"], described["state"]) == (count, "running")

    wait_for(has_restarted, f"restart {count}")


@pytest.mark.probe
def test_calls_in_any_order_leave_every_guest_intact(store, scratch):
    parent, model = start_modelled(store, scratch, "--network", "nat", memory=32 * MIB)
    model.scatter(parent, 300, 1, size=4 * MIB)
    model.write_disk(parent, 0, 8192, RAM_DATA)
    vms = [parent, *parent.fork_many(2)]

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(lambda seed: act(store, vms, seed), range(CLIENTS)))

    assert sorted(store.ids()) == sorted(vm.id for vm in vms)
    for vm in vms:
        vm.call("vm.update", idle_timeout_ms=0)
        vm.call("vm.resume")
        model.copy().check(vm)


@pytest.mark.probe
def test_stops_and_starts_among_other_calls_leave_one_vm_that_boots(store):
    vm = start_probe(store, "--network", "nat", "--restart", "always", memory="32M")
    call = caller(vm, LOOKS + CHANGES, [WRONG_STATE])
    generators = map(random.Random, itertools.count())
    all_at_once(lambda: list(map(call, itertools.repeat(next(generators), CALLS))), CLIENTS)

    assert store.ids() == [vm.id]
    assert vm.call("vm.stop")["state"] == "stopped"
    wait_for(lambda: store.contents() == {f"vms/{vm}"}, "every VMM to go", 30)
    vm.call("vm.start")
    assert vm.count() == 1


@pytest.mark.probe
def test_a_vm_restarts_once_for_each_failure_among_other_calls(store):
    vm = start_probe(store, "--network", "nat", "--restart", "on-failure", memory="32M")
    with meanwhile(*[caller(vm, (*LOOKS, "vm.fork"), (WRONG_STATE, ENDED))] * 3):
        for count in range(1, 4):
            vm.console().send("crash\n")
            await_restart(vm, count)
            assert vm.count() == 1


@pytest.mark.probe
def test_several_clients_remove_a_vm_that_others_are_using(store):
    parent = start_probe(store, "--network", "nat", "--restart", "always", memory="32M")
    with store.unchanged():
        for number in range(ROUNDS):
            [vm] = parent.children(ram=("own", "borrowed")[number % 2], idle_timeout_ms=50)
            errors = (NOT_FOUND, WRONG_STATE, ENDED, CANCELLED)
            with meanwhile(caller(vm, ["vm.wait"], errors), *[caller(vm, CHANGES, errors)] * 3):
                remove_all_at_once(vm)
    assert parent.count() == 1


@pytest.mark.weight(6)
def test_commands_overlap_a_restart_a_stop_a_start_and_a_removal(store, busybox):
    check = ("--health-cmd", "true", "--health-interval", "1s")
    main = ("sh", "-c", "mkfifo /run/end; read status </run/end; exit $status")
    vm = store.boot(busybox, "--restart", "on-failure", *check, "--", *main)

    def execute(_):
        with Connection(store.socket) as connection:
            params = {"vm": vm.id, "command": ["true"]}
            if attempt(connection, "vm.exec", params, (NOT_FOUND, WRONG_STATE, ENDED)):
                with contextlib.suppress(ConnectionResetError):
                    Stream(connection.passed, None).read_to_end()

    assert all_at_once(lambda: vm.sh("echo together")) == ["together"] * 3
    with meanwhile(execute, execute, caller(vm, LOOKS, [NOT_FOUND]), pause=0.5):
        vm.wait_until("[ -p /run/end ]")
        vm.exec("sh", "-c", "echo 3 >/run/end", status=None)
        await_restart(vm, 1)
        assert vm.call("vm.stop", timeout_ms=100_000)["state"] == "stopped"
        vm.call("vm.start")
        assert vm.sh("echo again") == "again"
        remove_all_at_once(vm)
    wait_for(lambda: not store.contents(), "every file and VMM to go", 30)


@pytest.mark.weight(8)
def test_tenants_use_the_sandbox_service_at_once(service, busybox):
    service.start().build("box", busybox, pool=1)
    service.await_pool("box", running=1)

    def use():
        box = service.create()
        service.call("PUT", box.file("/note"), box.id.encode())
        box.post("renew")
        child = box.fork()
        box.post("hibernate")
        assert [each.sh("cat /note") for each in (box, child)] == [box.id] * 2
        statuses = all_at_once(lambda: service.request("DELETE", box.path).status)
        assert set(statuses) - {404} == {204}
        child.destroy()

    def look(generator):
        target = generator.choice(("/v1/sandboxes", "/v1/templates", "/metrics"))
        generator.choice((service, service.second)).call("GET", target)

    with meanwhile(look, look, pause=0.5):
        all_at_once(use, 2)
        service.call("PATCH", "/v1/templates/box", {"pool": 0})
    assert service.ids() == []
    service.stop()
