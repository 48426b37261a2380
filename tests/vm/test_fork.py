"""What a fork makes, and that memory is right in every clone."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import GIB, LONG, MIB, WAYS_TO_CLONE, immutable, run
from probe import Probe, assert_load_is_intact, start_load, start_probe

pytestmark = [pytest.mark.probe, pytest.mark.weight(0.5)]


def test_parent_and_child_count_on_apart(probe):
    assert [probe.count(), probe.count()] == [1, 2]
    child = probe.fork()
    assert [child.count(), child.count(), probe.count(), child.count()] == [3, 4, 3, 5]


def test_a_child_inherits_limits_and_labels_and_names_its_parent(store):
    parent = start_probe(store, "--cpus", 2, "--label", "tier=web")
    before = parent.inspect()
    child = parent.fork("--name", "kid", "--ram", "own").inspect()
    assert (child["name"], child["parent"], child["state"]) == ("kid", parent.id, "running")
    for key in ("cpus", "memory", "labels", "ram"):
        assert child[key] == before[key]
    assert parent.inspect() == before


def test_fork_with_json_reports_what_it_did(store, probe):
    report = store.json("fork", "-n", 2, probe)
    assert report["children"] == store.ids()[1:]
    assert (report["ram"], report["parent_ram"]) == ("borrowed", "borrowed")
    assert report["clone"] == ("reflink" if store.call("host.doctor")["reflink"] else "copy")
    assert 0 <= report["pause_ms"] <= report["total_ms"]
    assert report["phases"]
    assert all(0 <= phase <= report["total_ms"] for phase in report["phases"].values())


def test_children_are_numbered_and_share_nothing(probe):
    probe.tell("fill 16 1")
    children = probe.fork_many(3, "--name", "web")
    assert [child.inspect()["name"] for child in children] == ["web-1", "web-2", "web-3"]
    family = [probe, *children]
    assert len({vm.number("hash") for vm in family}) == 1

    for seed, vm in enumerate(family, 10):
        vm.tell(f"write 200 {seed}")
    assert len({vm.number("hash") for vm in family}) == len(family)
    for vm in family:
        vm.tell("verify")


def test_all_children_come_from_one_instant(probe):
    start_load(probe)
    children = probe.fork_many(4, "--paused", "--ram", "own")
    assert {child.state for child in children} == {"paused"}
    # The first MiB holds each child's own VM generation id.
    memories = {hash((child.directory / "ram").read_bytes()[1 << 20 :]) for child in children}
    assert len(memories) == 1
    for child in children:
        child.do("resume")
        assert_load_is_intact(child)
        child.remove()


def extents(path):
    return len(re.findall(r"^ *\d+:", run("/sbin/filefrag", "-sv", path).out, re.MULTILINE))


def test_a_child_does_not_inherit_the_fragments_of_its_parents_memory_file(probe):
    probe.do("pause")
    ram = probe.directory / "ram"
    # Zeros over RAM that the probe has not used, then holes in them.
    with open(ram, "r+b") as file:
        file.seek(32 << 20)
        file.write(bytes(2 << 20))
    for offset in range(32 << 20, 34 << 20, 16 << 10):
        run("fallocate", "--punch-hole", "--offset", offset, "--length", 4096, ram)
    assert extents(ram) >= 128

    child = probe.fork("--ram", "own")
    assert extents(child.directory / "ram") < 32
    assert child.count() == 1


def test_a_paused_parent_stays_paused_and_its_children_run(probe):
    probe.count()
    probe.do("pause")
    assert [probe.fork().count(), probe.fork().count()] == [2, 2]
    assert probe.state == "paused"
    probe.do("resume")
    assert probe.count() == 2


def test_a_child_that_never_ran_can_be_forked(probe):
    start_load(probe)
    assert_load_is_intact(probe.fork("--paused").fork())


def test_no_child_is_made_if_one_name_is_taken(store, probe):
    probe.fork("--name", "web-2")
    with store.unchanged():
        store.refuses("fork", "-n", 3, "--name", "web", probe, saying=["web-2"])
    assert probe.count() == 1


def test_a_fork_that_cannot_be_stored_leaves_the_parent_running(store, probe):
    start_load(probe)
    with store.unchanged(), immutable(store.path / "vms"):
        store.refuses("fork", "-n", 2, probe, saying=["not permitted"])
    assert_load_is_intact(probe)
    assert_load_is_intact(probe.fork())


def test_a_fork_of_a_fork_outlives_its_ancestors(store, probe):
    probe.tell("fill 32 1")
    child = probe.fork()
    child.tell("write 100 2")
    digest = child.number("hash")
    grandchild = child.fork()
    store.vmctl("rm", "-f", probe, child)
    store.wait_until_tidy()
    assert grandchild.number("hash") == digest
    assert grandchild.fork().number("hash") == digest
    assert grandchild.id in store.vmctl("tree").out


def test_forks_of_one_parent_may_overlap(store, probe):
    start_load(probe)
    with ThreadPoolExecutor(4) as pool:
        reports = list(pool.map(lambda _: store.json("fork", probe), range(4)))
    for report in reports:
        child = Probe(store, *report["children"])
        assert_load_is_intact(child)
        child.remove()
    assert_load_is_intact(probe)


def test_a_half_typed_command_goes_on_in_parent_and_child(probe):
    console = probe.console()
    console.send("ping\ncou")
    console.expect(r"ok\r?\n")
    child = probe.fork()
    assert [child.number("nt"), probe.number("nt")] == [1, 1]


@pytest.mark.weight(5)
@pytest.mark.timeout(3600 if LONG else 600)
@pytest.mark.parametrize("how", WAYS_TO_CLONE)
def test_memory_and_registers_are_from_one_instant_in_every_generation(store, how):
    vm = start_probe(store, memory="128M")
    start_load(vm, 64)
    for generation in range(1, 101 if LONG else 11):
        original, vm = vm, vm.clone(how)
        assert vm.count() == generation
        assert_load_is_intact(vm)
        if vm is not original:
            original.tell("verify")
            original.remove()


@pytest.mark.parametrize("how", WAYS_TO_CLONE)
def test_words_on_both_sides_of_the_mmio_hole_keep_their_places(store, how):
    vm = start_probe(store, memory="5G")
    assert vm.number("ram") == 5 * GIB
    edges = range(2 * GIB, 5 * GIB, 256 * MIB)
    offsets = [*edges, *(edge - 8 for edge in edges), 5 * GIB - 8]
    for offset in offsets:
        vm.tell(f"poke {offset} {offset + 1}")
    start_load(vm)
    clone = vm.clone(how)
    assert [clone.number(f"peek {offset}") - 1 for offset in offsets] == offsets
    assert_load_is_intact(clone)


@pytest.mark.long
@pytest.mark.weight(100)
@pytest.mark.timeout(3600)
def test_memory_above_4_gib_is_right_under_load(store):
    vm = start_probe(store, memory="5G")
    start_load(vm, 4400, exact=True)
    for how in ("fork", "restore"):
        original, vm = vm, vm.clone(how)
        original.remove()
        assert_load_is_intact(vm)
