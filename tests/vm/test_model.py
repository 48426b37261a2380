"""Random histories of a tree of VMs, and a long chain of forks, checked against a model."""

import collections
import dataclasses
import os
import random
from pathlib import Path

import pytest
from harness import KIB, LONG, MIB, Store, kill, store_on, wait_for
from model import DISK_SIZE, Model, start_modelled
from probe import Probe, start_load

pytestmark = [pytest.mark.probe, pytest.mark.timeout(3600 if LONG else 600)]

MAX_VMS = 6
MAX_SNAPSHOTS = 4
SECTOR = 512
# As in src/snapshot/layer_map.h.
LAYERS_MAX = 16
LAYER_RUNS_MAX = 4096
MAP_RUNS_FULL = 16384


@dataclasses.dataclass(eq=False)
class Guest:
    vm: Probe
    model: Model
    ram: str  # Also "later", for one that borrows until it becomes own in the background.
    paused: bool = False

    @property
    def modes(self):
        return ("borrowed", "own") if self.ram == "later" else (self.ram,)


@dataclasses.dataclass(eq=False)
class Snapshot:
    store: Store
    name: str
    model: Model


class History:
    """Each step chooses its own subjects, and does nothing if there are none."""

    def __init__(self, seed, stores, scratch, first):
        self.random = random.Random(seed)
        self.stores, self.scratch = stores, scratch
        self.guests, self.snapshots = [first], []
        self.names = (f"point-{number}" for number in range(1 << 30))

    def any_guest(self):
        guest = self.random.choice(self.guests)
        print("  of", guest.vm, guest.ram, len(guest.vm.layers()), "layers")
        return guest

    def running_guest(self):
        guest = self.any_guest()
        self.set_paused(guest, False)
        return guest

    def set_paused(self, guest, paused):
        if paused != guest.paused:
            guest.vm.call("vm.pause" if paused else "vm.resume")
            guest.paused = paused

    def verify(self, guest):
        described = guest.vm.call("vm.inspect")
        assert described["state"] == ("paused" if guest.paused else "running")
        assert described["ram"] in guest.modes
        assert described["becomes_own"] == ((guest.ram, described["ram"]) == ("later", "borrowed"))
        self.set_paused(guest, False)
        guest.model.check(guest.vm)

    def scatter(self, guest, count, *where):
        guest.model.scatter(guest.vm, count, self.random.getrandbits(64), *where)

    def sectors(self, words, size):
        return self.random.randrange(words.start, words.end - size + 1, SECTOR)

    def write(self):
        guest = self.running_guest()
        size = self.random.choice([8 * KIB, MIB, guest.model.ram.end - guest.model.ram.start])
        count = self.random.choice([1, 20, 400])
        self.scatter(guest, count, self.sectors(guest.model.ram, size), size)

    def write_everywhere(self):
        """Touches a third of the pages, which makes the most runs."""
        guest = self.running_guest()
        self.scatter(guest, (guest.model.ram.end - guest.model.ram.start) // (10 * KIB))

    def use_disk(self):
        guest = self.running_guest()
        model, size = guest.model, self.random.choice([1, 8, 200]) * SECTOR
        offset, position = self.sectors(model.ram, size), self.sectors(model.disk, size)
        self.scatter(guest, size // 64, offset, size)
        model.write_disk(guest.vm, position, size, offset)
        # Here it is the VMM that writes to RAM, not the guest.
        model.read_disk(guest.vm, position, size, self.sectors(model.ram, size))

    def fork_guest(self, parent, ram, count=1, paused=False):
        report = parent.vm.call("vm.fork", ram=ram, count=count, paused=paused)
        assert report["ram"] == ("own" if ram == "own" else "borrowed")
        if ram == "auto":
            is_lone = count == 1 and parent.ram != "borrowed" and report["clone"] == "reflink"
            ram = "later" if is_lone else "borrowed"
        if ram != "own":
            parent.ram = ram
        assert report["parent_ram"] in (parent.modes if ram == "own" else ["borrowed"])
        for child in report["children"]:
            self.guests.append(
                Guest(Probe(parent.vm.store, child), parent.model.copy(), ram, paused)
            )

    def fork(self):
        ram = self.random.choice(["own", "borrowed", "auto"])
        count, paused = self.random.choice([1, 1, 3]), self.random.random() < 0.3
        self.fork_guest(self.any_guest(), ram, count, paused)

    def branch(self):
        """The steps that follow fall among the two changes to own RAM."""
        guest = self.running_guest()
        if guest.ram == "borrowed":
            guest.ram = guest.vm.call("vm.update", ram="own")["ram"]
        self.fork_guest(guest, "auto")
        self.scatter(guest, 400)

    def settle(self):
        for guest in self.guests:
            if guest.ram == "later":
                wait_for(lambda vm=guest.vm: vm.call("vm.inspect")["ram"] == "own", "own RAM")
                guest.ram = "own"

    def pile_up_layers(self):
        guest = self.running_guest()
        for _ in range(self.random.randrange(4, LAYERS_MAX + 4)):
            self.scatter(guest, 10)
            self.fork_guest(guest, "borrowed", paused=True)
            self.guests.pop().vm.call("vm.remove", force=True)
        self.fork_guest(guest, "borrowed")

    def update(self):
        guest = self.any_guest()
        guest.ram = self.random.choice(["own", "own", "borrowed"])
        assert guest.vm.call("vm.update", ram=guest.ram)["ram"] == guest.ram

    def snapshot(self):
        guest = self.any_guest()
        snapshot = Snapshot(guest.vm.store, next(self.names), guest.model.copy())
        guest.vm.call("vm.snapshot", name=snapshot.name)
        self.snapshots.append(snapshot)

    def restore_snapshot(self, snapshot):
        ram = self.random.choice(["own", "borrowed"])
        made = snapshot.store.call("vm.run", ram=ram, **{"from": snapshot.name})
        self.guests.append(Guest(Probe(snapshot.store, made["id"]), snapshot.model.copy(), ram))

    def restore(self):
        if self.snapshots:
            self.restore_snapshot(self.random.choice(self.snapshots))

    def rollback(self):
        guest = self.any_guest()
        if choices := [each for each in self.snapshots if each.store is guest.vm.store]:
            snapshot = self.random.choice(choices)
            guest.vm.call("vm.rollback", snapshot=snapshot.name)
            guest.model = snapshot.model.copy()

    def export(self):
        if not self.snapshots:
            return
        original, path = self.random.choice(self.snapshots), self.scratch / "exported"
        copy = Snapshot(self.random.choice(self.stores), next(self.names), original.model)
        original.store.call("snapshot.export", name=original.name, path=str(path))
        copy.store.call("snapshot.import", path=str(path), name=copy.name)
        path.unlink()
        self.snapshots.append(copy)
        self.restore_snapshot(copy)

    def pause(self):
        self.set_paused(self.any_guest(), True)

    def restart_daemon(self):
        store = self.random.choice(self.stores)
        if self.random.random() < 0.5:
            kill(store.call("version")["pid"])
        else:
            store.vmctl("daemon", "stop")
        store.vmctl("daemon", "start")

    def remove_guest(self):
        """Nothing goes unchecked."""
        guest = self.any_guest()
        self.verify(guest)
        guest.vm.call("vm.remove", force=True)
        self.guests.remove(guest)

    def remove(self):
        if len(self.guests) > 1:
            self.remove_guest()

    def remove_snapshot(self):
        if self.snapshots:
            snapshot = self.snapshots.pop(self.random.randrange(len(self.snapshots)))
            snapshot.store.call("snapshot.remove", name=snapshot.name)

    def check(self):
        self.verify(self.any_guest())

    # Dealt like cards, so that even a short history has every kind of step.
    DECK = (
        *(write, use_disk, fork) * 4,
        *(update, snapshot, restore, rollback, branch) * 2,
        *(write_everywhere, pile_up_layers, export, pause, restart_daemon),
        *(remove, remove_snapshot, check, settle),
    )

    def play(self, decks):
        for _ in range(decks):
            for step in self.random.sample(self.DECK, len(self.DECK)):
                print(step.__name__)
                step(self)
                while len(self.guests) > MAX_VMS:
                    self.remove_guest()
                while len(self.snapshots) > MAX_SNAPSHOTS:
                    self.remove_snapshot()

    def finish(self):
        for snapshot in self.snapshots:
            self.restore_snapshot(snapshot)
        while self.snapshots:
            self.remove_snapshot()
        while self.guests:
            self.remove_guest()


@pytest.fixture
def own_store(request, scratch):
    """On a file system of its own, whose free space nothing else disturbs."""
    with store_on(getattr(request, "param", "xfs"), scratch, "4G") as store:
        store.env["VMFORK_OWN_AFTER"] = "0"
        store.vmctl("daemon", "start")
        yield store


@pytest.mark.weight(10)
@pytest.mark.parametrize("seed", range(4 if LONG else 1))
@pytest.mark.parametrize("own_store", ["xfs", "btrfs", "ext4"], indirect=True)
def test_every_vm_of_a_random_history_matches_its_model(request, own_store, store, scratch, seed):
    used = own_store.used()
    store.vmctl("daemon", "start")
    first = Guest(*start_modelled(own_store, scratch, memory=(48 + seed % 2 * 144) * MIB), "own")
    history = History(request.node.name, [own_store, store], scratch, first)
    history.play(6 if LONG else 2)
    history.finish()

    own_store.wait_until_empty(used)
    store.wait_until_tidy()
    assert store.contents() == set()


def test_the_probe_refuses_a_transfer_that_is_not_whole_sectors_of_its_disk(store, scratch, probe):
    assert (probe.number("disk"), probe.ask("disk-sum 0 512")) == (0, "error: no disk")
    vm, model = start_modelled(store, scratch)
    assert vm.number("disk") == DISK_SIZE
    start, end = model.ram.start, model.ram.end
    for wrong in (f"8 512 {start}", f"{DISK_SIZE} 512 {start}", f"0 512 {end}", "0 512 0"):
        assert vm.ask(f"disk-read {wrong}").startswith("error")
    model.check(vm)


def fork_and_check(vm, model, count=1):
    children = vm.children(ram="borrowed", count=count)
    model.copy().check(children[-1])
    for child in children:
        child.call("vm.remove", force=True)


def base_inode(vm):
    return (vm.directory / "ram").stat().st_ino


@pytest.mark.parametrize(("words", "keeps_base"), [(10, True), (200, False)])
def test_small_layers_are_merged_and_large_ones_flattened(store, scratch, words, keeps_base):
    vm, model = start_modelled(store, scratch, "--ram", "borrowed")
    base, depths = base_inode(vm), []
    for seed in range(LAYERS_MAX):
        model.scatter(vm, words, seed)
        fork_and_check(vm, model)
        depths.append(len(vm.layers()))
    assert depths == [*range(1, LAYERS_MAX), 1 if keeps_base else 0]
    assert (base_inode(vm) == base) == keeps_base
    model.check(vm)


@pytest.mark.parametrize(("children", "most_runs"), [(1, MAP_RUNS_FULL), (8, LAYER_RUNS_MAX)])
def test_gaps_are_filled_to_cap_the_runs_and_too_many_runs_are_flattened(
    store, scratch, children, most_runs
):
    """Each layer is in a part of RAM of its own, so that its runs add to the others'."""
    layers, part = most_runs // LAYER_RUNS_MAX + 1, 192 * MIB
    vm, model = start_modelled(store, scratch, "--ram", "borrowed", memory=layers * part + 16 * MIB)
    for layer in range(layers):
        model.scatter(vm, LAYER_RUNS_MAX * 3 // 2, layer, model.ram.start + layer * part, part)
        vm.children()[0].call("vm.remove", force=True)
    assert len(vm.layers()) == layers
    # With the base between each two runs.
    wait_for(lambda: mapping_count(vm.pid) > 2 * most_runs, "it to map the layers")
    assert len(vm.mappings()) <= 2 * layers * LAYER_RUNS_MAX + 1
    fork_and_check(vm, model, children)
    assert vm.layers() == []
    wait_for(lambda: mapping_count(vm.pid) < 100, "its new base")
    wait_for(lambda: {each["inode"] for each in vm.mappings()} == {base_inode(vm)}, "all of that")
    assert len(vm.mappings()) < 10
    model.check(vm)


def open_files(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def mapping_count(pid):
    return len(Path(f"/proc/{pid}/maps").read_text().splitlines())


@pytest.mark.shipped
@pytest.mark.weight(100)
@pytest.mark.parametrize("ram", ["borrowed", pytest.param("own", marks=pytest.mark.long)])
def test_a_chain_of_200_forks_stays_right_and_bounded(own_store, scratch, ram):
    memory, used = 64 * MIB, own_store.used()
    daemon = own_store.daemon_pid()
    # The load has the 8 MiB below the model's part.
    vm, model = start_modelled(own_store, scratch, memory=memory, start=24 * MIB)
    start_load(vm, 8)
    generator, history = random.Random(5), collections.defaultdict(list)
    # The base, layers that hold as much again and one more, and the disk.
    most = used + 3 * memory + 2 * DISK_SIZE

    for generation in range(200):
        model.scatter(vm, generator.choice([1, 30, 300]), generation)
        position = generator.randrange(0, DISK_SIZE, 4 * KIB)
        model.scatter(vm, 8, generation, model.ram.start, 4 * KIB)
        model.write_disk(vm, position, 4 * KIB, model.ram.start)
        parent, (vm,) = vm, vm.children(ram=ram)
        parent.call("vm.remove", force=True)
        vm.tell("verify")
        if generation % 10 == 9:
            model.check(vm)
            own_store.wait_until_tidy()
            wait_for(lambda: own_store.used() < most, "a spare VMM to let go of former files", 20)
        history["VMM's files"].append(open_files(vm.pid))
        history["daemon's files"].append(open_files(daemon))
        history["VMM's mappings"].append(mapping_count(vm.pid))
        history["daemon's mappings"].append(mapping_count(daemon))
        history["layers"].append(len(vm.layers()))

    print({what: (values[0], max(values)) for what, values in history.items()})
    assert vm.number("written") > 0
    assert max(history["layers"]) <= LAYERS_MAX
    assert max(history["VMM's mappings"]) < history["VMM's mappings"][0] + 3 * LAYER_RUNS_MAX
    # These vary with what is on its way out, but one leak for each fork would add 200.
    for what in ("VMM's files", "daemon's files", "daemon's mappings"):
        assert max(history[what]) < history[what][0] + 50, what
    vm.remove()
    own_store.wait_until_empty(used)
