"""Whatever dies at whatever step of a call, each VM is in its old state or its new one."""

import random
from dataclasses import dataclass
from pathlib import Path

import pytest
from clients import Connection
from crash import SteppedDaemon, announce_seed
from harness import LONG, MIB, kill, wait_for
from model import RAM_DATA, Model, start_modelled
from networks import wait_until_host_is
from probe import Probe, start_probe

pytestmark = [pytest.mark.probe, pytest.mark.weight(3), pytest.mark.timeout(7200 if LONG else 600)]

OPERATIONS = ("run", "fork", "snapshot", "hibernate", "wake", "rollback", "remove")
VICTIMS = ("daemon", "client", "its VMM", "new VMMs")


@dataclass
class Scene:
    """A VM that has moved on from the snapshot "base", and a call to be made."""

    operation: str
    vm: Probe
    model: Model
    base: Model
    params: dict

    @property
    def method(self):
        return f"vm.{self.operation}"


def set_scene(store, base, operation, ram, network):
    restore = {"from": "base", "ram": ram, "network": network}
    vm, model = Probe(store, store.call("vm.run", **restore)["id"]), base.copy()
    model.scatter(vm, 300, 2, size=4 * MIB)
    model.write_disk(vm, 0, 8192, RAM_DATA)
    model.check(vm)
    if operation == "wake":
        vm.call("vm.hibernate")

    params = {
        "fork": {"count": 2},
        "snapshot": {"name": "point"},
        "rollback": {"snapshot": "base"},
        "remove": {"force": True},
    }.get(operation, {})
    return Scene(
        operation, vm, model, base, restore if operation == "run" else params | {"vm": vm.id}
    )


def assert_old_or_new(store, scene, killed, acknowledged):
    """Only a VM whose own VMM is among `killed` may be neither."""
    operation = scene.operation
    states = {each["id"]: each["state"] for each in store.call("vm.list", all=True)["vms"]}
    new = [Probe(store, id) for id in states if id != scene.vm.id]
    snapshots = [name for name in store.snapshots() if name != "base"]
    assert len(new) in (0, {"run": 1, "fork": 2}.get(operation, 0))
    assert scene.vm.id in states or operation == "remove"
    if acknowledged:
        done = {"run": new, "fork": new, "snapshot": snapshots, "remove": scene.vm.id not in states}
        assert done.get(operation, True)

    for name in snapshots:
        scene.model.copy().check(Probe(store, store.call("vm.run", **{"from": name})["id"]))
    for id in states:
        vm = Probe(store, id)
        description = vm.call("vm.inspect")
        if description["state"] != "hibernated" and description["pid"] in (None, *killed):
            assert killed, f"{vm} has failed: {description['error']}"
            assert vm.call("vm.wait")["state"] == "failed"
            continue

        if description["state"] == "hibernated":
            assert operation == "hibernate" or (operation == "wake" and not acknowledged)
            vm.call("vm.wake")
        else:
            assert description["state"] == "running"
            assert not (operation == "hibernate" and acknowledged)

        models = [scene.model]
        if operation == "run" and id != scene.vm.id:
            models = [scene.base]
        if operation == "rollback":
            models = [scene.base] if acknowledged else [scene.model, scene.base]
        count = vm.count()
        [model] = [each.copy() for each in models if each.count + 1 == count]
        model.count = count
        model.check(vm)
        # Its files must be in order too, not just its process.
        [child] = vm.children()
        model.check(child)


def cgroups(store):
    """The store's and its VMMs', where the host has any."""
    root = store.path.stat()
    return list(Path("/sys/fs/cgroup").glob(f"vmfork-{root.st_dev:x}-{root.st_ino:x}/**/"))


def clear(store):
    for each in store.call("vm.list", all=True)["vms"]:
        store.call("vm.remove", vm=each["id"], force=True)
    for name in set(store.snapshots()) - {"base"}:
        store.call("snapshot.remove", name=name)
    wait_for(lambda: store.contents() == {"snapshots/base"}, "every file and VMM to go", 30)
    wait_for(lambda: len(cgroups(store)) <= 2, "every VMM's cgroup to go, but the spare's", 30)


def crash(store, daemon, scene, step, victim):
    vmm = {scene.vm.pid} - {None}
    with Connection(store.socket) as connection:
        with daemon.held(connection, step, scene.method, **scene.params):
            doomed = {"daemon": {daemon.pid}, "its VMM": vmm, "new VMMs": daemon.children() - vmm}
            for pid in doomed.get(victim, ()):
                kill(pid)
            if victim == "client":
                connection.close()
        acknowledged = victim not in ("daemon", "client") and "result" in connection.receive()

    if victim == "client":
        # That waits for the call, which must have left the next daemon nothing to do.
        store.vmctl("daemon", "stop")
        assert not any(store.path.glob("tmp/*"))
    if victim in ("daemon", "client"):
        daemon.start()
    assert_old_or_new(store, scene, doomed[victim] if "VMM" in victim else (), acknowledged)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_death_at_any_step_leaves_the_old_state_or_the_new(store, scratch, clean_host, operation):
    """The short form takes one step at random for each victim."""
    generator = random.Random(f"{announce_seed()} {operation}")
    mounts = Path("/proc/mounts").read_text()
    daemon = SteppedDaemon(store, scratch)
    origin, base = start_modelled(store, scratch, memory=32 * MIB)
    base.scatter(origin, 300, 1, size=4 * MIB)
    origin.do("snapshot", "base")
    clear(store)

    for index, kind in enumerate((("own", "nat"), ("borrowed", "none"))):
        scene = set_scene(store, base, operation, *kind)
        count = daemon.count_steps(scene.method, **scene.params)
        assert count > 3
        clear(store)

        faults = [(step, victim) for victim in VICTIMS for step in range(1, count + 1)]
        if not LONG:
            faults = [(generator.randint(1, count), victim) for victim in VICTIMS[index::2]]
        for step, victim in faults:
            print(f"{kind}: {victim} at step {step} of {count}")
            crash(store, daemon, set_scene(store, base, operation, *kind), step, victim)
            clear(store)

    store.vmctl("daemon", "stop")
    wait_until_host_is(clean_host)
    assert (cgroups(store), Path("/proc/mounts").read_text()) == ([], mounts)


def test_a_death_during_a_promotion_leaves_one_vm_with_the_name_and_the_port(store, scratch):
    generator = random.Random(announce_seed())
    daemon = SteppedDaemon(store, scratch)

    def branch():
        for each in store.call("vm.list", all=True)["vms"]:
            store.call("vm.remove", vm=each["id"], force=True)
        old = start_probe(store, "--name", "web", "-p", "8080:80")
        return old, old.fork("--name", "try")

    steps = range(1, daemon.count_steps("vm.promote", vm=branch()[1].id) + 1)
    for step in steps if LONG else generator.sample(steps, 4):
        old, new = branch()
        with daemon.held(store.connect(), step, "vm.promote", vm=new.id):
            kill(daemon.pid)
        daemon.start()
        seen = [
            (each["name"], [port["host"] for port in each["ports"]].count(8080))
            for each in (old.inspect(), new.inspect())
        ]
        assert seen in ([("web", 1), ("try", 0)], [("web-old", 0), ("web", 1)]), step
        if old.state == "hibernated":
            old.do("wake")
        if old.state == "paused":
            old.do("resume")
        assert (old.count(), new.count()) == (1, 1), step
