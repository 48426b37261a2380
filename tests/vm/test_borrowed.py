"""Borrowed RAM: who gets it, what is shared, and what happens when something goes wrong."""

import os
import random
import time

import pytest
from harness import GIB, KIB, LONG, MIB, kill, proc_status, run, store_on, wait_for
from model import start_modelled
from probe import Probe, assert_load_is_intact, start_load, start_probe
from test_snapshots import alter, assert_refused_as_damaged, truncate

pytestmark = [pytest.mark.probe, pytest.mark.weight(1)]


@pytest.fixture
def small_store(request, scratch):
    with store_on(getattr(request, "param", "xfs"), scratch, "400M") as store:
        yield store


def accesses(vm):
    return {each["access"] for each in vm.mappings()}


def ram_of(*vms):
    """As the daemon reports it, which the kernel must bear out."""
    modes = [vm.inspect()["ram"] for vm in vms]
    for vm, mode in zip(vms, modes, strict=True):
        if mode == "own":  # Borrowed RAM that becomes own is mapped bit by bit.
            wait_for(lambda vm=vm: accesses(vm) == {"rw-s"}, f"{vm} to map its file shared")
        else:
            assert accesses(vm) == {"rw-p"}
    return modes


def inodes(vm):
    return {mapping["inode"] for mapping in vm.mappings()}


def private_bytes(vm):
    return sum(mapping["Anonymous"] for mapping in vm.mappings())


def test_a_boot_is_own_and_every_clone_borrows(small_store):
    small_store.env["VMFORK_OWN_AFTER"] = "1h"
    parent = start_probe(small_store)
    parent.do("snapshot", "point")
    assert ram_of(parent, parent.restore("point")) == ["own", "borrowed"]
    assert ram_of(parent.fork(), parent, *parent.fork_many(2)) == ["borrowed"] * 4


@pytest.mark.parametrize("small_store", ["ext4"], indirect=True)
def test_auto_lends_to_a_single_fork_where_there_are_no_reflinks(small_store):
    parent = start_probe(small_store)
    assert ram_of(parent) == ["own"]
    family = parent.fork(), parent
    assert ram_of(*family) == ["borrowed"] * 2
    assert not any(vm.inspect()["becomes_own"] for vm in family)


def test_a_mode_that_is_asked_for_is_given_and_a_rollback_keeps_it(store):
    parent = start_probe(store, "--ram", "borrowed")
    parent.do("snapshot", "point")
    family = [parent, *parent.fork_many(2, "--ram", "own"), parent.restore("point", "--ram", "own")]
    assert ram_of(*family) == ["borrowed", "own", "own", "own"]
    for vm in family:
        vm.do("rollback", "point")
    assert ram_of(*family) == ["borrowed", "own", "own", "own"]


def test_a_borrower_that_stops_lets_go_of_its_files_and_boots_again_as_own(probe):
    probe.tell("fill 32 1")
    child = probe.fork("--ram", "borrowed").fork()
    child.do("stop")
    assert not {"ram", "layers", "layer-0"} & set(os.listdir(child.directory))
    child.do("start")
    child.tell("fill 32 2")
    assert ram_of(child) == ["own"]
    probe.tell("verify")


def test_relatives_map_the_same_files_and_pay_for_what_they_write(probe):
    probe.tell("fill 40 1")
    probe.fork("--ram", "borrowed").remove()
    probe.tell("write 500 2")
    family = [*probe.fork_many(3), probe]
    files = {path.stat().st_ino for path in (probe.directory / "ram", *probe.layers())}
    assert len(files) == 2
    wait_for(lambda: private_bytes(probe) < 512 * KIB, "the parent to share what it wrote")
    for vm in family:
        vm.tell("verify")
        assert inodes(vm) == files
        assert private_bytes(vm) < 512 * KIB

    family[0].tell("fill 8 3")
    assert 8 * MIB <= private_bytes(family[0]) < 9 * MIB
    assert len({vm.number("hash") for vm in family[1:]}) == 1


@pytest.mark.weight(6)
def test_a_parent_keeps_what_it_writes_while_it_moves_onto_its_new_files(store):
    """In all that time, each fork knows what has changed from the parent's own record."""
    parent = start_probe(store, "--ram", "borrowed")
    start_load(parent)
    for turn in range(60 if LONG else 20):
        parent.tell(f"write 500 {turn}")
        # Past the fill, so that each layer has a run that the load does not rewrite.
        parent.tell(f"poke {56 * MIB} {turn + 1}")
        (child,) = parent.children()
        # Most forks come before the move has begun, and these as soon as it has.
        if turn % 8 == 7:
            # A run that the guest keeps rewriting is not moved.
            parent.tell("load 1 3")
            newest = max(parent.layers(), key=os.path.getctime, default=parent.directory / "ram")
            wait_for(lambda path=newest: path.stat().st_ino in inodes(parent), "the move to begin")
            parent.tell("load 64 2")
        elif turn % 2:
            assert_load_is_intact(parent)
        child.tell("verify")
        child.call("vm.remove", force=True)
    parent.tell("load 0 0")
    parent.children()
    files = {path.stat().st_ino for path in (parent.directory / "ram", *parent.layers())}
    wait_for(lambda: inodes(parent) <= files, "it to let go of former files")
    wait_for(lambda: private_bytes(parent) < 512 * KIB, "it to share what it wrote")
    parent.tell("verify")


def limit_file_size(vm, size):
    user = proc_status(vm.pid)["Uid"][0]
    as_its_user = "setpriv", "--reuid", user, "--regid", user, "--clear-groups"
    run(*as_its_user, "prlimit", "--pid", vm.pid, f"--fsize={size}:")


@pytest.mark.weight(4)
def test_what_a_failed_capture_has_seen_is_not_replaced_by_an_older_layer(store, scratch):
    vm, model = start_modelled(store, scratch, "--ram", "borrowed")
    model.scatter(vm, 20_000, 1)
    vm.children()[0].call("vm.remove", force=True)
    model.scatter(vm, 3000, 2, size=24 * MIB)
    limit_file_size(vm, 16 * MIB)
    store.refuses("snapshot", vm, "point", saying=["too large"])
    limit_file_size(vm, "unlimited")

    layer = vm.layers()[0].stat().st_ino
    wait_for(lambda: layer in inodes(vm), "it to map the first layer")
    model.check(vm)
    model.check(vm.fork())


def test_a_child_outlives_all_that_it_borrowed_from_and_the_last_frees_it(small_store, scratch):
    store = small_store
    store.vmctl("daemon", "start")
    used = store.used()
    vm, model = start_modelled(store, scratch)
    for seed, how in enumerate(["borrow", "restore", "borrow", "restore"]):
        model.scatter(vm, 3000, seed)
        parent, vm = vm, vm.clone(how)
        parent.remove()
    store.wait_until_tidy()
    assert {path.stat().st_nlink for path in (vm.directory / "ram", *vm.layers())} == {1}
    assert store.used() > used + 32 * MIB
    model.check(vm)
    vm.remove()
    store.wait_until_empty(used)


def test_a_borrower_under_load_becomes_own_and_leaves_its_relatives_alone(probe):
    start_load(probe)
    for _ in range(10 if LONG else 3):
        sibling = probe.fork("--ram", "borrowed")
        assert_load_is_intact(probe)
        child = probe.fork()
        probe.do("update", "--ram", "own")
        assert ram_of(probe, sibling, child) == ["own", "borrowed", "borrowed"]
        assert inodes(probe).isdisjoint(inodes(child))
        assert (probe.layers(), private_bytes(probe)) == ([], 0)
        for vm in (probe, sibling, child):
            assert_load_is_intact(vm)
        probe.store.vmctl("rm", "-f", sibling, child)


def test_a_borrowers_snapshot_shares_its_files_and_keeps_its_instant(store, scratch):
    vm, model = start_modelled(store, scratch, "--ram", "borrowed")
    model.scatter(vm, 1000, 1)
    vm.do("snapshot", "point")
    assert inodes(vm) <= {path.stat().st_ino for path in store.path.glob("snapshots/point/*")}
    then = model.copy()
    model.scatter(vm, 1000, 2)
    vm.do("update", "--ram", "own")
    model.scatter(vm, 1000, 3)
    model.check(vm)
    for ram in ("own", "borrowed"):
        then.copy().check(vm.restore("point", "--ram", ram))


def replace_with_a_link(path):
    path.unlink()
    path.symlink_to("ram")


@pytest.mark.parametrize("name", ["layer-0", "layers"])
@pytest.mark.parametrize("damage", [truncate, alter, os.unlink, replace_with_a_link])
def test_a_snapshot_with_a_damaged_layer_is_refused_by_name(store, probe, name, damage):
    lender = probe.fork("--ram", "borrowed")
    lender.tell("fill 8 1")
    lender.do("snapshot", "point")
    lender.remove()
    damage(store.path / "snapshots/point" / name)
    store.refuses("run", "-d", "--from", "point", saying=[f"its {name} file"])
    assert_refused_as_damaged(store, probe)
    assert probe.count() == 1


def test_a_layer_map_that_changed_under_its_seal_fails_its_checksum(store, probe):
    probe.fork("--ram", "borrowed").do("snapshot", "point")
    path = store.path / "snapshots/point/layers"
    sealed = path.stat()
    alter(path)
    os.utime(path, ns=(sealed.st_atime_ns, sealed.st_mtime_ns))
    store.refuses("run", "-d", "--from", "point", saying=["layer map"])
    assert_refused_as_damaged(store, probe)


def test_layers_on_both_sides_of_the_mmio_hole_keep_their_places(store, scratch):
    hole, reach = 3 * GIB, 4 * MIB
    vm, model = start_modelled(store, scratch, memory=hole + reach, start=hole - reach)
    for seed, how in enumerate(["borrow", "borrow", "restore"]):
        model.scatter(vm, 200, seed)
        # One run of pages, and one transfer, that span the hole.
        model.scatter(vm, 200, seed, hole - 8 * KIB, 16 * KIB)
        model.write_disk(vm, MIB, 16 * KIB, hole - 8 * KIB)
        model.read_disk(vm, MIB, 16 * KIB, hole - 4 * KIB)
        vm = vm.clone(how)
        model.check(vm)
    model.copy().check(vm.fork("--ram", "own"))
    vm.do("update", "--ram", "own")
    model.check(vm)


def test_a_vm_that_is_still_reading_in_its_ram_can_be_frozen(probe):
    """KVM finishes such faults in the background, as writes."""
    start_load(probe, 40)
    probe.do("snapshot", "point")
    for _ in range(100 if LONG else 10):
        cold = Probe(probe.store, probe.store.call("vm.run", ram="own", **{"from": "point"})["id"])
        for vm in (*cold.children(ram="borrowed"), cold):
            vm.tell("verify")
            vm.call("vm.remove", force=True)


def lend(vm):
    vm.call("vm.update", ram="borrowed")


def own(vm):
    vm.call("vm.update", ram="own")


def lend_with_a_layer(vm):
    lend(vm)
    vm.fork("--paused").remove()


@pytest.mark.weight(8)
@pytest.mark.timeout(3600 if LONG else 600)
@pytest.mark.parametrize(
    ("prepare", "method", "params"),
    [
        (own, "vm.fork", {"ram": "borrowed", "count": 2}),
        (lend, "vm.fork", {"count": 2}),
        (lend, "vm.snapshot", {"name": "point"}),
        (lend_with_a_layer, "vm.update", {"ram": "own"}),
    ],
    ids=["freeze", "layer", "snapshot", "own"],
)
def test_a_daemon_killed_at_any_point_leaves_the_parent_right(store, prepare, method, params):
    parent = start_probe(store, memory="48M")
    start_load(parent, 16)
    prepare(parent)
    start = time.monotonic()
    parent.call(method, **params)
    duration = time.monotonic() - start
    generator = random.Random(4)

    for _ in range(150 if LONG else 10):
        store.clear(keep=[parent.id])
        prepare(parent)
        pid = store.call("version")["pid"]
        store.connect().send(method, vm=parent.id, **params)
        # This picks the point. Any point will do.
        time.sleep(generator.uniform(0, duration))
        kill(pid)
        store.clients.close()

        assert parent.state == "running"
        children = [Probe(store, found) for found in store.ids() if found != parent.id]
        assert len(children) in (0, 2)
        ram_of(parent)
        for vm in (parent, parent.fork(), *children, *map(parent.restore, store.snapshots())):
            vm.tell("verify")
    assert_load_is_intact(parent)


def assert_refused_up_front(store, parent, *arguments, saying):
    before = parent.inspect(), sorted(os.listdir(parent.directory)), inodes(parent)
    with store.unchanged():
        store.refuses("fork", *arguments, parent, saying=[*saying, "there is room for"])
    assert (parent.inspect(), sorted(os.listdir(parent.directory)), inodes(parent)) == before
    assert parent.count() == 1


@pytest.mark.parametrize("ram", ["own", "borrowed"])
def test_a_fan_out_that_cannot_fit_in_memory_is_refused(store, scratch, ram):
    meminfo = scratch / "meminfo"
    meminfo.write_text("MemTotal: 1048576 kB\nMemAvailable: 20480 kB\nSwapFree: 10240 kB\n")
    script = 'mount --bind "$0" /proc/meminfo && vmctl daemon start'
    run("unshare", "--mount", "sh", "-c", script, meminfo, env=store.env)
    parent = start_probe(store)
    saying = ["10 children", "of memory", "30 MiB is free"]
    assert_refused_up_front(store, parent, "-n", 10, "--ram", ram, saying=saying)
    assert [child.count() for child in parent.fork_many(2, "--ram", ram)] == [2, 2]


def fill_up(store, leaving):
    usage, ballast = os.statvfs(store.path), store.path.parent / "ballast"
    run("fallocate", "--length", usage.f_bavail * usage.f_frsize - leaving, ballast)
    return ballast


@pytest.mark.parametrize(
    ("small_store", "ram"),
    [("xfs", "own"), ("ext4", "own"), ("ext4", "borrowed")],
    indirect=["small_store"],
)
def test_a_fan_out_that_cannot_fit_in_the_store_is_refused(small_store, scratch, ram):
    parent, model = start_modelled(small_store, scratch)
    model.scatter(parent, 2000, 1, model.ram.start, 4 * MIB)
    model.write_disk(parent, 0, 4 * MIB, model.ram.start)
    fill_up(small_store, 64 * MIB)
    saying = ["30 children", "of the store"]
    assert_refused_up_front(small_store, parent, "-n", 30, "--ram", ram, saying=saying)


@pytest.mark.parametrize("small_store", ["xfs", "ext4"], indirect=True)
def test_a_layer_that_does_not_fit_is_dropped_and_the_borrower_goes_on(small_store):
    store = small_store
    parent = start_probe(store, "--ram", "borrowed")
    # More than is left, even with what ext4 reserves for root.
    start_load(parent, 44, exact=True)
    ballast, files = fill_up(store, 8 * MIB), os.listdir(parent.directory)
    with store.unchanged():
        for command in (
            ["fork", parent],
            ["snapshot", parent, "point"],
            ["update", parent, "--ram", "own"],
        ):
            store.refuses(*command, saying=["space"])
            assert sorted(os.listdir(parent.directory)) == sorted(files)
    assert_load_is_intact(parent)

    ballast.unlink()
    wait_for(lambda: store.used() < 200 * MIB, "the ballast's space to be freed")
    assert_load_is_intact(parent.fork())
