"""Snapshots, restores and rollbacks, and what happens when their files are damaged."""

import os

import pytest
from harness import MIB, immutable, wait_for
from probe import start_probe

pytestmark = [pytest.mark.probe, pytest.mark.weight(0.5)]


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def alter(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        word = file.read(8)
        file.seek(-len(word), os.SEEK_CUR)
        file.write(bytes(byte ^ 0xFF for byte in word))


def overwrite(path):
    path.write_bytes(b"\xff" * path.stat().st_size)


def test_each_restore_starts_from_the_snapshots_instant(probe):
    probe.tell("fill 32 1")
    digest = probe.number("hash")
    probe.do("snapshot", "point")
    probe.tell("write 500 2")
    probe.remove()

    for seed in (3, 4):
        restored = probe.restore("point", "--name", f"copy-{seed}")
        assert (restored.number("hash"), restored.count()) == (digest, 1)
        restored.tell(f"write 500 {seed}")
        described = restored.inspect()
        assert (described["snapshot"], described["name"]) == ("point", f"copy-{seed}")


def test_snapshots_are_listed_oldest_first_until_removed(store, probe):
    with store.unchanged():
        report = store.json("snapshot", probe, "zebra")
        assert (report["name"], report["vm"], report["memory"]) == ("zebra", probe.id, 64 * MIB)
        assert 0 <= report["pause_ms"] <= report["total_ms"]
        probe.do("snapshot", "apple")
        store.vmctl("daemon", "stop")

        table = store.vmctl("snapshots").out
        assert table.index("zebra") < table.index("apple")
        listed = store.call("snapshot.list")["snapshots"]
        assert [(each["vm_name"], each["error"]) for each in listed] == [("first", None)] * 2
        store.vmctl("rmsnapshot", "zebra")
        assert "zebra" not in str(store.json("snapshots"))
        store.vmctl("rmsnapshot", "apple")


def test_a_snapshot_leaves_a_paused_vm_paused(probe):
    probe.count()
    probe.do("pause")
    probe.do("snapshot", "point")
    assert probe.state == "paused"
    assert probe.restore("point").count() == 2


@pytest.mark.parametrize("before", ["resume", "pause", "stop"])
def test_a_rollback_keeps_the_id_and_the_name_and_can_be_repeated(store, probe, before):
    probe.count()
    probe.do("snapshot", "point")
    for _ in range(2):
        assert [probe.count(), probe.count()] == [2, 3]
        probe.do(before)
        probe.do("rollback", "point")
        probe.do("resume")
    described = store.json("inspect", "first")
    assert described["id"] == probe.id
    expected = {f"vms/{probe}", "snapshots/point", f"process {described['pid']}"}
    wait_for(lambda: store.contents() == expected, "the replaced VMMs and files to go")


def test_a_child_can_roll_back_to_its_parents_snapshot(probe):
    probe.do("snapshot", "point")
    probe.count()
    child = probe.fork()
    child.do("rollback", "point")
    assert [child.count(), probe.count()] == [1, 2]


def test_a_taken_name_is_refused_and_keeps_its_snapshot(store, probe):
    probe.do("snapshot", "point")
    probe.count()
    with store.unchanged():
        store.refuses("snapshot", probe, "point", saying=["point"])
    assert probe.restore("point").count() == 1


def test_a_missing_snapshot_is_named(store, probe):
    with store.unchanged():
        store.refuses("run", "-d", "--from", "absent", saying=["absent"])
        store.refuses("rollback", probe, "absent", saying=["absent"])
        store.refuses("rmsnapshot", "absent", saying=["absent"])
    assert probe.count() == 1


@pytest.mark.parametrize("option", [("--cpus", 2), ("-m", "128M")], ids=["cpus", "memory"])
def test_a_restore_cannot_change_the_machine(store, probe, option):
    probe.do("snapshot", "point")
    with store.unchanged():
        store.refuses("run", "-d", "--from", "point", *option, saying=["snapshot"])


def test_a_failed_snapshot_does_not_spoil_the_retry(store, probe):
    probe.tell("fill 32 1")
    probe.do("snapshot", "earlier")
    probe.tell("write 300 2")
    with store.unchanged(), immutable(store.path / "snapshots"):
        store.refuses("snapshot", probe, "point", saying=["point"])
    probe.tell("write 300 3")
    probe.do("snapshot", "point")
    assert probe.restore("point").number("hash") == probe.number("hash")


def assert_refused_as_damaged(store, vm):
    with store.unchanged():
        store.refuses("run", "-d", "--from", "point", saying=["point", "damaged"])
        store.refuses("rollback", vm, "point", saying=["point", "damaged"])
        assert store.connect().error("vm.run", **{"from": "point"})["code"] == 4
    assert "point" in store.vmctl("snapshots").out
    store.vmctl("rmsnapshot", "point")
    assert store.snapshots() == []


@pytest.mark.parametrize("name", ["snapshot.json", "state", "ram", "layers"])
@pytest.mark.parametrize("damage", [truncate, alter, os.unlink])
def test_a_damaged_snapshot_is_refused_by_name_and_can_be_removed(store, probe, name, damage):
    probe.do("snapshot", "point")
    probe.count()
    damage(store.path / "snapshots/point" / name)
    assert_refused_as_damaged(store, probe)
    assert probe.count() == 2


def test_a_new_daemon_starts_despite_a_damaged_snapshot(store):
    vm = start_probe(store)
    vm.do("snapshot", "point")
    store.vmctl("daemon", "stop")
    overwrite(store.path / "snapshots/point/snapshot.json")
    store.vmctl("daemon", "start")
    assert store.call("snapshot.list")["snapshots"][0]["error"]
    assert_refused_as_damaged(store, vm)


def replace(path):
    path.unlink()
    path.write_bytes(b"other")


# A borrower maps the snapshot's very files, so only their mode protects it from a write in place.
@pytest.mark.parametrize(
    ("ram", "damage"),
    [("own", truncate), ("own", overwrite), ("borrowed", os.unlink), ("borrowed", replace)],
)
def test_restored_vms_live_on_when_their_snapshot_is_destroyed(store, probe, ram, damage):
    probe.tell("fill 32 1")
    digest = probe.number("hash")
    probe.do("snapshot", "point")
    restored = probe.restore("point", "--ram", ram)
    probe.do("rollback", "point")

    for path in list((store.path / "snapshots/point").iterdir()):
        assert path.name == "snapshot.json" or path.stat().st_mode & 0o222 == 0
        damage(path)
    for vm in (probe, restored, restored.fork()):
        assert vm.number("hash") == digest
