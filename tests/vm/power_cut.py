"""One life of the host that tests/power-cuts keeps switching off: power_cut.py DIR [LIFE].

It checks the store against what the last life was promised. With a number it then collects new
promises, keeps them in DIR, and cuts the power at some step of one more call.
"""

import os
import pickle
import random
import sys
from dataclasses import dataclass, field
from pathlib import Path

from clients import Connection
from crash import SteppedDaemon, announce_seed
from harness import MIB, Store, run
from model import RAM_DATA, start_modelled
from probe import Probe


@dataclass
class Promises:
    """Models by a snapshot's name or a VM's id. What was never acknowledged is `unsure`."""

    snapshots: dict = field(default_factory=dict)
    sleepers: dict = field(default_factory=dict)
    unsure: set = field(default_factory=set)
    running: list = field(default_factory=list)


def check(store, promises):
    assert set(store.snapshots()) <= set(promises.snapshots)
    for name, model in promises.snapshots.items():
        if name in store.snapshots() or name not in promises.unsure:
            model.check(store.run("--from", name, kind=Probe))

    for id, model in promises.sleepers.items():
        vm = Probe(store, id)
        if vm.state == "hibernated" or id not in promises.unsure:
            vm.do("wake")
            model.check(vm)
        else:
            promises.running.append(id)

    for vm in (Probe(store, id) for id in promises.running):
        assert vm.state == "failed", f"{vm} was running, and is {vm.state}"
        vm.do("start")
        assert vm.count() == 1, f"{vm} went on from stale state"

    store.clear()
    assert not store.contents()
    run("sync", "--file-system", store.path)


def move_on(vm, model, generator):
    model.scatter(vm, 300, generator.getrandbits(32), size=4 * MIB)
    model.write_disk(vm, generator.randrange(100) * 8192, 8192, RAM_DATA)
    model.check(vm)


def collect_promises(store, scratch, generator):
    """Relatives depend on files that nobody had to sync until then. Returns a running one too."""
    promises = Promises()

    def fork(vm, model):
        child, model = vm.fork("--ram", generator.choice(("own", "borrowed"))), model.copy()
        move_on(child, model, generator)
        return child, model

    def snapshot(vm, model):
        vm.do("snapshot", "kept")
        promises.snapshots["kept"] = model.copy()

    def hibernate(vm, model):
        child, model = fork(vm, model)
        child.do("hibernate")
        promises.sleepers[child.id] = model

    def wake(vm, model):
        child, model = fork(vm, model)
        child.do("hibernate")
        child.do("wake")
        move_on(child, model, generator)
        promises.running.append(child.id)

    vm, model = start_modelled(store, scratch, memory=32 * MIB)
    for promise in generator.sample((snapshot, hibernate, wake), 3):
        move_on(vm, model, generator)
        promise(vm, model)
    promises.running.append(vm.id)
    return promises, *fork(vm, model)


def cut_power(store, daemon, ledger, life):
    seed = announce_seed()
    generator = random.Random(f"{seed} {life}")
    promises, vm, model = collect_promises(store, Path(os.environ["TMPDIR"]), generator)
    method = random.Random(seed).sample(("vm.hibernate", "vm.wake", "vm.snapshot"), 3)[life % 3]
    params = {"vm": vm.id}

    # A twin shows how many steps there are. Anything that it syncs is its own or inherited.
    twin = vm.fork("--ram", vm.inspect()["ram"])
    if method == "vm.snapshot":
        steps = daemon.count_steps(method, vm=twin.id, name="twin")
        promises.snapshots |= {"twin": model.copy(), "cut": model}
        promises.unsure.add("cut")
        params["name"] = "cut"
    else:
        steps = daemon.count_steps("vm.hibernate", vm=twin.id)
        if method == "vm.wake":
            steps = daemon.count_steps(method, vm=twin.id)
            vm.do("hibernate")
        promises.sleepers[vm.id] = model
        promises.unsure.add(vm.id)

    step = generator.randint(steps // 2, steps)
    print(f"cutting the power at step {step} of {steps} of {method}", flush=True)
    with Connection(store.socket) as connection, daemon.held(connection, step, method, **params):
        ledger.write_bytes(pickle.dumps(promises))
        Path("/proc/sysrq-trigger").write_text("b")


def main(directory, life=None):
    assert os.environ.get("VMFORK_LAB") == "emulated", "this switches its host off"
    store, ledger = Store(os.environ["VMFORK_STORE"]), Path(directory) / "promises"
    daemon = SteppedDaemon(store, Path(os.environ["TMPDIR"]))
    if ledger.exists():
        check(store, pickle.loads(ledger.read_bytes()))
        ledger.unlink()
        print("every promise was kept", flush=True)
    if life:
        cut_power(store, daemon, ledger, int(life))


if __name__ == "__main__":
    main(*sys.argv[1:])
