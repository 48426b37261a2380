"""Many clients at once, on the same few VMs. tests/races runs this under ThreadSanitizer."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from clients import Connection
from harness import LONG, MIB
from model import RAM_DATA, start_modelled

pytestmark = [pytest.mark.probe, pytest.mark.weight(3)]

CLIENTS = 6
CALLS = 400 if LONG else 40
NOT_FOUND, TAKEN, WRONG_STATE = 1, 2, 3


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


def act(store, vms, seed):
    generator = random.Random(seed)
    with Connection(store.socket) as connection:
        for _ in range(CALLS):
            method, params = choose_call(generator, generator.choice(vms).id)
            connection.send(method, **params)
            reply = connection.receive()
            if "error" in reply:
                assert reply["error"]["code"] in (NOT_FOUND, TAKEN, WRONG_STATE), (method, reply)
                continue
            result = reply["result"]
            for made in [result["id"]] if method == "vm.run" else result.get("children", ()):
                connection.call("vm.remove", vm=made, force=True)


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
